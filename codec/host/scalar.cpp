// The reference backend: one value or one bit at a time.
#include <algorithm>
#include <cstring>

#include "codec/format/bits.hpp"
#include "codec/host/kernels.hpp"

namespace comet::host {
namespace {

using format::deposit_bits;
using format::extract_bits;
bool deposits_fast() { return false; }

#include "codec/host/bitmap-inl.hpp"
#include "codec/host/loops-inl.hpp"

bool test(const Bitmap& bits, std::size_t i) { return (bits[i / 64] >> (i % 64) & 1) != 0; }

template <class Predicate>
void mark(Bitmap& bits, Predicate predicate) {
  bits.fill(0);
  for (std::size_t i = 0; i < tile_size; ++i) bits[i / 64] |= std::uint64_t{predicate(i)} << (i % 64);
}

void differs(std::size_t size, const void* values, std::uint64_t from, Bitmap& bits) {
  with_unsigned(size, [&]<class T>(T) {
    mark(bits, [&](std::size_t i) { return static_cast<const T*>(values)[i] != from; });
  });
}

void select(std::size_t size, const Bitmap& bits, std::uint64_t clear, std::uint64_t set, void* values) {
  with_unsigned(size, [&]<class T>(T) {
    for (std::size_t i = 0; i < tile_size; ++i) {
      static_cast<T*>(values)[i] = static_cast<T>(test(bits, i) ? set : clear);
    }
  });
}

void compact(std::size_t size, const void* values, const Bitmap& bits, void* list) {
  with_unsigned(size, [&]<class T>(T) {
    auto* next = static_cast<std::byte*>(list);
    for_each_one(bits, [&](std::size_t i) {
      std::memcpy(next, static_cast<const T*>(values) + i, sizeof(T));
      next += sizeof(T);
    });
  });
}

void expand(std::size_t size, const void* list, const Bitmap& bits, void* values) {
  std::memset(values, 0, tile_size * size);
  with_unsigned(size, [&]<class T>(T) {
    const auto* next = static_cast<const std::byte*>(list);
    for_each_one(bits, [&](std::size_t i) {
      std::memcpy(static_cast<T*>(values) + i, next, sizeof(T));
      next += sizeof(T);
    });
  });
}

void rice_planes(const Symbols& symbols, std::uint32_t count, GroupNumbers& planes) {
  for (std::uint32_t start = 0; start < count; start += format::group_size) {
    std::uint32_t sum = 0;
    for (std::size_t i = 0; i < format::group_size; ++i) sum += symbols[start + i];
    planes[start / format::group_size] =
        format::rice_planes(sum, std::min(format::group_size, count - start));
  }
}

void split(const Symbols& symbols, std::uint32_t rows, const GroupNumbers& planes, std::byte* words,
           Quotients& quotients) {
  for (std::size_t start = 0; start < std::size_t{rows} * row_size; start += row_size) {
    const std::uint32_t count = planes[start / format::group_size];
    for (std::uint32_t plane = 0; plane < count; ++plane, words += 4) {
      std::uint32_t word = 0;
      for (std::uint32_t i = 0; i < row_size; ++i) word |= (symbols[start + i] >> plane & 1U) << i;
      std::memcpy(words, &word, 4);
    }
    for (std::size_t i = start; i < start + row_size; ++i) {
      quotients[i] = static_cast<std::uint8_t>(symbols[i] >> count);
    }
  }
}

void join(const Quotients& quotients, std::uint32_t rows, const GroupNumbers& planes, const std::byte* words,
          Symbols& symbols) {
  for (std::size_t start = 0; start < std::size_t{rows} * row_size; start += row_size) {
    const std::uint32_t count = planes[start / format::group_size];
    for (std::size_t i = start; i < start + row_size; ++i) {
      symbols[i] = static_cast<std::uint16_t>(quotients[i] << count);
    }
    for (std::uint32_t plane = 0; plane < count; ++plane, words += 4) {
      std::uint32_t word = 0;
      std::memcpy(&word, words, 4);
      for (std::uint32_t i = 0; i < row_size; ++i) symbols[start + i] |= (word >> i & 1) << plane;
    }
  }
}

void write_unary(const Quotients& quotients, std::uint32_t count, BitWriter& out) {
  for (std::size_t i = 0; i < count; ++i) out.put_unary(quotients[i]);
}

bool read_unary(std::span<const std::byte> bytes, std::uint32_t count, Quotients& quotients) {
  std::uint32_t found = 0;
  std::uint8_t zeros = 0;
  for (std::size_t bit = 0; bit < bytes.size() * 8; ++bit) {
    if ((std::to_integer<unsigned>(bytes[bit / 8]) >> (bit % 8) & 1) == 0) {
      ++zeros;
      continue;
    }
    if (found == count) return false;
    quotients[found++] = zeros;
    zeros = 0;
  }
  return found == count;
}

void accumulate(Symbols& symbols, std::size_t stride) {
  std::uint32_t sum = 0;
  for (std::size_t i = 0; i < tile_size; ++i) {
    sum += format::unzigzag(symbols[i]);
    symbols[i] = static_cast<std::uint16_t>(sum);
  }
  for (std::size_t i = stride; i < tile_size; ++i) symbols[i] += symbols[i - stride];
}

void inside(const float* values, format::Limits limits, Bitmap& bits) {
  mark(bits, [&](std::size_t i) { return format::is_inside(values[i], limits); });
}

/// Adds neighbours, pair by pair, until `wanted` sums are left at the front.
void add_neighbours(std::span<float> values, std::size_t wanted) {
  for (std::size_t count = values.size(); count > wanted; count /= 2) {
    for (std::size_t i = 0; i < count / 2; ++i) values[i] = values[2 * i] + values[2 * i + 1];
  }
}

Survey survey(const float* values, float huge, BlockFloats* block_sums, Upcoming /*upcoming*/) {
  Survey result;
  std::uint32_t largest = 0;
  for (const float x : std::span(values, tile_size)) {
    const float kept = format::unless_huge(x, huge);
    largest = std::max(largest, format::magnitude_bits(kept));
    result.has_zero |= format::is_zero(x);
    result.has_negative |= format::to_bits(kept) > format::sign_bit;
  }
  result.largest = format::from_bits(largest);

  constexpr std::size_t half = row_size / 2;
  std::array<float, tile_size / 2> sums;
  std::array<float, tile_size / 2> squares;
  for (std::size_t i = 0; i < sums.size(); ++i) {
    const float* pair = values + i / half * row_size + i % half;
    const float a = format::unless_negligible(format::unless_huge(pair[0], huge));
    const float b = format::unless_negligible(format::unless_huge(pair[half], huge));
    sums[i] = a + b;
    squares[i] = a * a + b * b;
  }
  add_neighbours(sums, format::tile_blocks);
  if (block_sums != nullptr) std::copy_n(sums.begin(), format::tile_blocks, block_sums->begin());
  add_neighbours(squares, 1);
  result.squares = squares[0];
  return result;
}

void sum_runs(const float* values, float huge, TileMagnitudes& magnitudes) {
  std::array<float, tile_size / format::run_size> sums;
  for (std::size_t run = 0; run < sums.size(); ++run) {
    std::array<float, format::run_size> sizes;
    for (std::size_t i = 0; i < sizes.size(); ++i)
      sizes[i] = format::magnitude(format::unless_huge(values[run * sizes.size() + i], huge));
    sums[run] = sum_neighbours(sizes);
  }
  merge_runs<format::block_runs>(sums, sums, magnitudes);
}

bool quantise(const DitheredTile& tile, const float* values, Symbols& symbols) {
  with_mapping(tile.coder.mapping, [&](auto mapping) {
    for_each_dithered(tile.key, [&](std::size_t i, std::uint32_t random) {
      const std::size_t block = i / format::block_size;
      symbols[i] = static_cast<std::uint16_t>(format::quantise<mapping()>(
          tile.coder, tile.grids.at(block), tile.centres[block], random, values[i]));
    });
  });
  return true;
}

void dequantise(const DitheredTile& tile, const Symbols& symbols, float* values) {
  with_mapping(tile.coder.mapping, [&](auto mapping) {
    for_each_dithered(tile.key, [&](std::size_t i, std::uint32_t random) {
      const std::size_t block = i / format::block_size;
      values[i] = format::dequantise<mapping()>(tile.coder, tile.grids.steps[block], tile.centres[block],
                                                random, symbols[i]);
    });
  });
}

Statistics measure(const float* values, std::size_t count) {
  Statistics result;
  for (const float x : std::span(values, count)) format::add_value(result, x);
  return result;
}

Kernels make_kernels() {
  Kernels kernels{};
  set_loops(kernels);
  set_bitmap_coder(kernels);
  kernels.differs = differs;
  kernels.select = select;
  kernels.compact = compact;
  kernels.expand = expand;
  kernels.rice_planes = rice_planes;
  kernels.split = split;
  kernels.join = join;
  kernels.write_unary = write_unary;
  kernels.read_unary = read_unary;
  kernels.accumulate = accumulate;
  kernels.inside = inside;
  kernels.survey = survey;
  kernels.sum_runs = sum_runs;
  kernels.quantise = quantise;
  kernels.dequantise = dequantise;
  kernels.measure = measure;
  return kernels;
}

}  // namespace

const Kernels& scalar_kernels() {
  static const Kernels kernels = make_kernels();
  return kernels;
}

}  // namespace comet::host
