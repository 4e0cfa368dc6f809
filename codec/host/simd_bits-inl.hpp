// SIMD kernels between values and bitmaps. simd.cpp includes this file once for each instruction set.

template <class D>
HWY_INLINE std::uint64_t bits_of(D d, hn::Mask<D> mask) {
  std::uint64_t bits = 0;
  hn::StoreMaskBits(d, mask, reinterpret_cast<std::uint8_t*>(&bits));
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  // GCC 12 may spill a narrow AVX-512 mask at its own width and reload it as 64 bits.
  asm("" : "+r"(bits));
  bits &= ~std::uint64_t{0} >> (64 - hn::MaxLanes(D()));
#endif
  return bits;
}

/// Reads as many low bits as there are lanes.
template <class D>
HWY_INLINE hn::Mask<D> mask_of(D d, std::uint64_t bits) {
  return hn::LoadMaskBits(d, reinterpret_cast<const std::uint8_t*>(&bits));
}

/// Fills a bitmap from `test(index)`, which gives the mask of one vector.
template <class D, class Test>
HWY_INLINE void mark(D d, Bitmap& bits, Test test) {
  for (std::size_t word = 0; word < bits.size(); ++word) {
    std::uint64_t marks = 0;
#pragma GCC unroll 8
    for (std::size_t i = 0; i < 64; i += hn::MaxLanes(D())) marks |= bits_of(d, test(word * 64 + i)) << i;
    bits[word] = marks;
  }
}

inline void differs(std::size_t size, const void* values, std::uint64_t from, Bitmap& bits) {
  with_unsigned(size, [&]<class T>(T) HWY_ATTR {
    const hn::ScalableTag<T> d;
    const auto* in = static_cast<const T*>(values);
    const auto other = hn::Set(d, static_cast<T>(from));
    mark(d, bits, [&](std::size_t i) HWY_ATTR { return hn::Ne(hn::LoadU(d, in + i), other); });
  });
}

inline void select(std::size_t size, const Bitmap& bits, std::uint64_t clear, std::uint64_t set,
                   void* values) {
  with_unsigned(size, [&]<class T>(T) HWY_ATTR {
    const hn::ScalableTag<T> d;
    const auto no = hn::Set(d, static_cast<T>(clear));
    const auto yes = hn::Set(d, static_cast<T>(set));
    auto* out = static_cast<T*>(values);
    for (const std::uint64_t word : bits) {
#pragma GCC unroll 8
      for (std::size_t i = 0; i < 64; i += hn::MaxLanes(d)) {
        hn::StoreU(hn::IfThenElse(mask_of(d, word >> i), yes, no), d, out + i);
      }
      out += 64;
    }
  });
}

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3_DL
// Highway 1.0 has no Expand, and compresses straight to memory, which is very slow on Zen 4.
// The zeroing forms wait for their destination register on Zen 4 and 5, so these merge.
template <class T>
HWY_INLINE __m512i compress_lanes(std::uint64_t mask, __m512i values) {
  if constexpr (sizeof(T) == 1) return _mm512_mask_compress_epi8(values, mask, values);
  if constexpr (sizeof(T) == 2) return _mm512_mask_compress_epi16(values, mask, values);
  if constexpr (sizeof(T) == 4) return _mm512_mask_compress_epi32(values, mask, values);
  return _mm512_mask_compress_epi64(values, mask, values);
}

template <class T>
HWY_INLINE __m512i expand_lanes(std::uint64_t mask, __m512i values) {
  __m512i zero = _mm512_setzero_si512();
  asm("" : "+v"(zero));  // Or the compiler would choose the zeroing form after all.
  if constexpr (sizeof(T) == 1) return _mm512_mask_expand_epi8(zero, mask, values);
  if constexpr (sizeof(T) == 2) return _mm512_mask_expand_epi16(zero, mask, values);
  if constexpr (sizeof(T) == 4) return _mm512_mask_expand_epi32(zero, mask, values);
  return _mm512_mask_expand_epi64(zero, mask, values);
}

template <class T>
inline constexpr std::size_t moved_lanes = 64 / sizeof(T);

template <class T>
HWY_INLINE void compact_vector(const std::uint8_t* in, std::uint64_t mask, std::uint8_t* out) {
  _mm512_storeu_si512(out, compress_lanes<T>(mask, _mm512_loadu_si512(in)));
}

template <class T>
HWY_INLINE void expand_vector(const std::uint8_t* in, std::uint64_t mask, std::uint8_t* out) {
  _mm512_storeu_si512(out, expand_lanes<T>(mask, _mm512_loadu_si512(in)));
}
#else
template <class T>
inline constexpr std::size_t moved_lanes = Shuffles<sizeof(T)>::lanes;

template <class T>
HWY_INLINE void shuffle_vector(const std::uint8_t* in, const std::uint8_t* order, std::uint8_t* out) {
  const hn::FixedTag<std::uint8_t, moved_lanes<T> * sizeof(T)> d;
  hn::StoreU(hn::TableLookupBytesOr0(hn::LoadU(d, in), hn::Load(d, order)), d, out);
}

template <class T>
HWY_INLINE void compact_vector(const std::uint8_t* in, std::uint64_t mask, std::uint8_t* out) {
  shuffle_vector<T>(in, shuffles<sizeof(T)>.compact[mask].data(), out);
}

template <class T>
HWY_INLINE void expand_vector(const std::uint8_t* in, std::uint64_t mask, std::uint8_t* out) {
  shuffle_vector<T>(in, shuffles<sizeof(T)>.expand[mask].data(), out);
}
#endif

/// Up to the last set bit, which spares a short tile the work on its padding.
inline std::span<const std::uint64_t> used_words(const Bitmap& bits) {
  std::size_t count = bits.size();
  while (count > 0 && bits[count - 1] == 0) --count;
  return {bits.data(), count};
}

/// Calls `move(place, listed, mask)` for each vector, with its byte offsets in the tile and in the list.
template <class T, class Move>
HWY_INLINE void for_each_listed_vector(std::span<const std::uint64_t> words, Move move) {
  std::size_t place = 0;
  std::size_t listed = 0;
  for (const std::uint64_t word : words) {
#pragma GCC unroll 16
    for (std::size_t i = 0; i < 64; i += moved_lanes<T>, place += moved_lanes<T> * sizeof(T)) {
      const std::uint64_t mask = word >> i & UINT64_MAX >> (64 - moved_lanes<T>);
      move(place, listed * sizeof(T), mask);
      listed += ones_in(mask);
    }
  }
}

inline void compact(std::size_t size, const void* values, const Bitmap& bits, void* list) {
  const auto* in = static_cast<const std::uint8_t*>(values);
  auto* out = static_cast<std::uint8_t*>(list);
  const auto words = used_words(bits);
  with_unsigned(size, [=]<class T>(T) HWY_ATTR {
    for_each_listed_vector<T>(words, [=](std::size_t place, std::size_t listed, std::uint64_t mask)
                                         HWY_ATTR { compact_vector<T>(in + place, mask, out + listed); });
  });
}

inline void expand(std::size_t size, const void* list, const Bitmap& bits, void* values) {
  const auto* in = static_cast<const std::uint8_t*>(list);
  auto* out = static_cast<std::uint8_t*>(values);
  const auto words = used_words(bits);
  with_unsigned(size, [=]<class T>(T) HWY_ATTR {
    for_each_listed_vector<T>(words, [=](std::size_t place, std::size_t listed, std::uint64_t mask)
                                         HWY_ATTR { expand_vector<T>(in + listed, mask, out + place); });
  });
  std::fill(out + words.size() * 64 * size, out + tile_size * size, 0);
}

inline void set_bit_kernels(Kernels& kernels) {
  kernels.differs = differs;
  kernels.select = select;
  kernels.compact = compact;
  kernels.expand = expand;
}
