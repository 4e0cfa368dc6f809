// The coders of bitmaps and fields. Each backend includes this file inside its own namespace, after
// kernels.hpp, having defined `extract_bits`, `deposit_bits` and `deposits_fast`.
//
// Halving replaces each pair of bits by their OR. A pair that is not 00 then needs its first bit, and its
// second only if the first is set. Repeated, that comes close to the entropy of a sparse bitmap, and beats it
// when the ones cluster.

inline constexpr std::uint64_t first_bits = 0x5555'5555'5555'5555;

LIBCOMET_INLINE std::uint32_t ones_in(std::uint64_t word) {
  return static_cast<std::uint32_t>(__builtin_popcountll(word));
}

/// Moves the first bits of a word's pairs together, and apart again.
struct PairsByInstruction {
  LIBCOMET_INLINE static std::uint64_t gather(std::uint64_t word) { return extract_bits(word, first_bits); }
  LIBCOMET_INLINE static std::uint64_t spread(std::uint64_t half) { return deposit_bits(half, first_bits); }
};

/// The same in five steps, each of which doubles or halves the length of the runs.
struct PairsByShifts {
  static constexpr std::array<std::uint64_t, 6> runs{first_bits,
                                                     0x3333'3333'3333'3333,
                                                     0x0F0F'0F0F'0F0F'0F0F,
                                                     0x00FF'00FF'00FF'00FF,
                                                     0x0000'FFFF'0000'FFFF,
                                                     0x0000'0000'FFFF'FFFF};

  LIBCOMET_INLINE static std::uint64_t gather(std::uint64_t word) {
    word &= runs.front();
#pragma GCC unroll 5
    for (std::size_t step = 0; step < 5; ++step) word = (word | word >> (1U << step)) & runs[step + 1];
    return word;
  }

  LIBCOMET_INLINE static std::uint64_t spread(std::uint64_t half) {
    half &= runs.back();
#pragma GCC unroll 5
    for (std::size_t step = 1; step <= 5; ++step) half = (half | half << (32U >> step)) & runs[5 - step];
    return half;
  }
};

/// The first bit of each pair in two words.
template <class Pairs>
LIBCOMET_INLINE std::uint64_t firsts_of(std::uint64_t low, std::uint64_t high) {
  return Pairs::gather(low) | Pairs::gather(high) << 32;
}

inline std::uint32_t count_ones(const Bitmap& bits) {
  std::uint32_t ones = 0;
#pragma GCC unroll 8
  for (const std::uint64_t word : bits) ones += ones_in(word);
  return ones;
}

inline format::Transform transform_bitmap(const Bitmap& bits, Bitmap& out) {
  out[0] = bits[0] ^ bits[0] << 1;
  for (std::size_t i = 1; i < bits.size(); ++i) out[i] = bits[i] ^ (bits[i] << 1 | bits[i - 1] >> 63);
  const format::Transform transform = format::choose_transform(count_ones(bits), count_ones(out));
  if (transform == format::Transform::transitions) return transform;
  const std::uint64_t flip = transform == format::Transform::inverted ? UINT64_MAX : 0;
  for (std::size_t i = 0; i < bits.size(); ++i) out[i] = bits[i] ^ flip;
  return transform;
}

inline void restore_bitmap(format::Transform transform, Bitmap& bits) {
  if (transform == format::Transform::inverted) {
    for (std::uint64_t& word : bits) word = ~word;
  } else if (transform == format::Transform::transitions) {
    for (std::uint64_t& word : bits) {
#pragma GCC unroll 6
      for (std::uint32_t shift = 1; shift < 64; shift *= 2) word ^= word << shift;
    }
    std::uint64_t flip = 0;
    for (std::uint64_t& word : bits) {
      const std::uint64_t odd = 0 - (word >> 63);
      word ^= flip;
      flip ^= odd;
    }
  }
}

template <class Pairs>
void write_bitmap(const Bitmap& bits, BitWriter& writer) {
  // Each level, and the first and second bits of the pairs that it stands for.
  std::array<Bitmap, format::max_depth + 1> levels;
  std::array<Bitmap, format::max_depth + 1> firsts;
  std::array<Bitmap, format::max_depth + 1> seconds;
  const format::Transform transform = transform_bitmap(bits, levels[0]);

  std::uint32_t depth = 0;
  std::uint32_t best = tile_size;
  std::uint32_t details = 0;
  for (std::uint32_t level = 1; level <= format::max_depth && details < best; ++level) {
    for (std::size_t i = 0; i < bits.size() >> level; ++i) {
      const std::uint64_t low = levels[level - 1][2 * i];
      const std::uint64_t high = levels[level - 1][2 * i + 1];
      const std::uint64_t first = firsts_of<Pairs>(low, high);
      const std::uint64_t second = firsts_of<Pairs>(low >> 1, high >> 1);
      firsts[level][i] = first;
      seconds[level][i] = second;
      levels[level][i] = first | second;
      details += ones_in(first | second) + ones_in(first);
    }
    if (details + (tile_size >> level) < best) {
      best = details + (tile_size >> level);
      depth = level;
    }
  }

  BitWriter out = writer;  // A local copy stays in registers.
  out.put(static_cast<std::uint32_t>(transform), format::transform_bits);
  out.put(depth, format::depth_bits);
  for (const std::uint64_t word : std::span(levels[depth]).first(bits.size() >> depth))
    out.put_wide(word, 64);
  for (std::uint32_t level = depth; level > 0; --level) {
    for (std::size_t i = 0; i < bits.size() >> level; ++i) {
      out.put_wide(extract_bits(firsts[level][i], levels[level][i]), ones_in(levels[level][i]));
    }
    for (std::size_t i = 0; i < bits.size() >> level; ++i) {
      out.put_wide(extract_bits(seconds[level][i], firsts[level][i]), ones_in(firsts[level][i]));
    }
  }
  writer = out;
}

template <class Pairs>
bool read_bitmap(BitReader& reader, Bitmap& bits) {
  BitReader in = reader;
  const auto transform = static_cast<format::Transform>(in.get(format::transform_bits));
  const std::uint32_t depth = in.get(format::depth_bits);
  if (transform > format::Transform::transitions || depth > format::max_depth) return false;

  for (std::uint64_t& word : std::span(bits).first(bits.size() >> depth)) word = in.get_unmasked(64);
  for (std::uint32_t level = depth; level > 0; --level) {
    Bitmap pairs;
    Bitmap firsts;
    for (std::size_t i = 0; i < bits.size() >> level; ++i) {
      pairs[i] = bits[i];
      firsts[i] = deposit_bits(in.get_unmasked(ones_in(pairs[i])), pairs[i]);
    }
    for (std::size_t i = 0; i < bits.size() >> level; ++i) {
      const std::uint64_t first = firsts[i];
      const std::uint64_t second = deposit_bits(in.get_unmasked(ones_in(first)), first) | (pairs[i] ^ first);
      bits[2 * i] = Pairs::spread(first) | Pairs::spread(second) << 1;
      bits[2 * i + 1] = Pairs::spread(first >> 32) | Pairs::spread(second >> 32) << 1;
    }
  }
  restore_bitmap(transform, bits);
  reader = in;
  return !in.overran();
}

inline void write_field(std::span<const std::uint32_t> numbers, std::uint32_t bits, BitWriter& out) {
  std::uint32_t least = UINT32_MAX;
  std::uint32_t most = 0;
  for (const std::uint32_t number : numbers) {
    least = std::min(least, number);
    most = std::max(most, number);
  }
  const std::uint32_t width = format::width_of(most - least);
  BitWriter local = out;  // A local copy stays in registers.
  local.put(least, bits);
  local.put(width, format::field_width_bits);
  if (width != 0) {
    std::size_t i = 0;
    for (; i + 4 <= numbers.size(); i += 4) {
      std::uint64_t four = 0;
      for (std::size_t j = 4; j-- > 0;) four = four << width | (numbers[i + j] - least);
      local.put_wide(four, 4 * width);
    }
    for (; i < numbers.size(); ++i) local.put(numbers[i] - least, width);
  }
  out = local;
}

inline void read_field(BitReader& in, std::uint32_t bits, std::span<std::uint32_t> numbers) {
  BitReader local = in;
  const std::uint32_t least = local.get(bits);
  const std::uint32_t width = local.get(format::field_width_bits);
  const std::uint32_t mask = (1U << width) - 1;
  std::size_t i = 0;
  for (; i + 4 <= numbers.size(); i += 4) {
    std::uint64_t four = local.get_unmasked(4 * width);
    for (std::size_t j = 0; j < 4; ++j, four >>= width) numbers[i + j] = least + (four & mask);
  }
  for (; i < numbers.size(); ++i) numbers[i] = least + local.get(width);
  in = local;
}

inline void set_bitmap_coder(Kernels& kernels) {
  kernels.count_ones = count_ones;
  kernels.write_bitmap = deposits_fast() ? write_bitmap<PairsByInstruction> : write_bitmap<PairsByShifts>;
  kernels.read_bitmap = deposits_fast() ? read_bitmap<PairsByInstruction> : read_bitmap<PairsByShifts>;
  kernels.write_field = write_field;
  kernels.read_field = read_field;
}
