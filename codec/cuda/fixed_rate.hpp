// The fixed-rate kernels. A block moves a tile through shared memory, and each warp codes a strip of it.
#pragma once

#include <cstdint>

#include "codec/cuda/groups.hpp"
#include "codec/cuda/tile.hpp"
#include "codec/format/short_floats.hpp"

namespace comet::cuda {

/// `pointwise`.
template <DType type>
struct ShortFloats {
  using Value = Bits<type>;
  using Row = FloatRow<type>;
  static constexpr DType watched_type = type;

  static LIBCOMET_DEVICE void encode(const Strip& strip, Values<Value>& values) {
    const Word width = strip.arguments.spec.width;
    const bool verbatim = format::is_verbatim(type, width);
    const format::RowDither dither = strip.dither();
    const Row row = Row::read(values);
    const auto code = [&](Word column) {
      return format::ShortFloat<type>::quantise(width, dither.at(column), row.at(column));
    };
    Pairs high;
    Pairs low;
    LIBCOMET_UNROLL()
    for (Word i = 0; i < half_row; ++i) {
      if constexpr (Row::paired) {
        high.at[i] = verbatim ? row.words[i] : high_halves(code(2 * i), code(2 * i + 1));
      } else {
        const Word even = verbatim ? row.words[2 * i] : code(2 * i);
        const Word odd = verbatim ? row.words[2 * i + 1] : code(2 * i + 1);
        high.at[i] = high_halves(even, odd);
        low.at[i] = low_halves(even, odd);
      }
    }
    Word* out = strip.planes(Encoding::pointwise);
    store_planes(high, width, out);
    if constexpr (!Row::paired) {
      if (width > symbol_bits) store_planes(low, width - symbol_bits, out + symbol_bits * plane_words);
    }
  }

  static LIBCOMET_DEVICE void decode(const Strip& strip, Values<Value>& values) {
    const Word width = strip.arguments.spec.width;
    const Word* in = strip.planes(Encoding::pointwise);
    const Pairs high = StoredRow(in, width).symbols();
    Row row;
    if constexpr (!Row::paired) {
      const Pairs low =
          StoredRow(in + symbol_bits * plane_words, width - lesser(width, symbol_bits)).symbols();
      row = Row::rounded([&](Word column) { return from_bits(high.half(column) << 16 | low.half(column)); });
    } else if (type == DType::bfloat16 || format::is_verbatim(type, width)) {
      LIBCOMET_UNROLL()
      for (Word i = 0; i < half_row; ++i) row.words[i] = high.at[i];
    } else {
      row = Row::rounded([&](Word column) { return format::long_float16(high.half(column)); });
    }
    row.write(values);
  }
};

/// `mask`, of floats.
template <DType type>
struct MaskBits {
  using Value = Bits<type>;

  static LIBCOMET_DEVICE void encode(const Strip& strip, Values<Value>& values) {
    store(strip.planes(Encoding::mask), Mask<type>::find_inside(strip.arguments.spec.interval, values));
  }
  static LIBCOMET_DEVICE void decode(const Strip& strip, Values<Value>& values) {
    Mask<type>::restore(strip.arguments.spec.interval, load(strip.planes(Encoding::mask)), values);
  }
};

/// `mask`, of bytes.
struct FlagBits {
  using Value = std::uint8_t;
  static constexpr Word each_byte = 0x0101'0101;

  static LIBCOMET_DEVICE void encode(const Strip& strip, Values<Value>& values) {
    Word bits = 0;
    LIBCOMET_UNROLL()
    for (Word column = 0; column < row_size; column += sizeof(Quad)) {
      const Quad quad = values.in_own_row<Quad>(column);
      LIBCOMET_UNROLL()
      for (const Word bytes : quad.at) {
        const Word tops = (((bytes & 0x7F * each_byte) + 0x7F * each_byte) | bytes) & 0x80 * each_byte;
        // The product gathers the four in its top bits.
        bits = bits >> 4 | (tops * 0x0020'4081 & 0xF000'0000);
      }
    }
    store(strip.planes(Encoding::mask), bits);
  }

  static LIBCOMET_DEVICE void decode(const Strip& strip, Values<Value>& values) {
    const Word bits = load(strip.planes(Encoding::mask));
    LIBCOMET_UNROLL()
    for (Word column = 0; column < row_size; column += sizeof(Quad)) {
      Quad quad;
      LIBCOMET_UNROLL()
      for (Word i = 0; i < 4; ++i) quad.at[i] = (bits >> (column + 4 * i) & 15) * 0x0020'4081 & each_byte;
      values.set_in_own_row(column, quad);
    }
  }
};

/// `window_index`.
struct WindowPlaces {
  using Value = std::uint64_t;

  static LIBCOMET_DEVICE void encode(const Strip& strip, Values<Value>& values) {
    const Spec& spec = strip.arguments.spec;
    const format::Places places = format::make_places(spec.window);
    const Origins origins(tile_of(strip.arguments));
    bool stray = false;
    const Symbols codes = quantise_row<Pace::rolled>(values, [&](Word column, Value index) {
      const Word place = format::place_of(places, origins.at(column), index);
      stray |= place == format::patch_symbol && index != 0;
      return lesser(place, format::stray_zero_code(places));
    });
    if (stray) store(strip.arguments.damaged, 1U);
    LIBCOMET_UNROLL(1)
    for (Word plane = 0; plane < spec.width; ++plane)
      store(strip.planes(Encoding::window_index) + plane * plane_words, codes.plane(spec.width - 1 - plane));
  }

  static LIBCOMET_DEVICE void decode(const Strip& strip, Values<Value>& values) {
    const Spec& spec = strip.arguments.spec;
    Symbols codes;
    LIBCOMET_UNROLL(1)
    for (Word plane = 0; plane < spec.width; ++plane)
      codes.add_plane(spec.width - 1 - plane,
                      load(strip.planes(Encoding::window_index) + plane * plane_words));
    const format::Places places = format::make_places(spec.window);
    const Origins origins(tile_of(strip.arguments));
    Word highest = 0;
    for_each_four<Pace::rolled>(codes, [&](Word column, const Quad& four) {
      Values<Value>::Four indices;
      LIBCOMET_UNROLL()
      for (Word i = 0; i < 4; ++i) {
        const Word index = format::index_of(places, origins.at(column + i), four.at[i]);
        indices.at[i] = four.at[i] < format::stray_zero_code(places) ? index : 0;
        highest = greater(highest, four.at[i]);
      }
      values.set_four(column, indices);
    });
    if (highest > format::stray_zero_code(places)) store(strip.arguments.damaged, 1U);
  }
};

/// False for a warp past the end of the segment.
LIBCOMET_DEVICE bool has_strip(const Tile& tile) { return warp_index() * format::strip_size < tile.count; }

LIBCOMET_DEVICE Strip strip_of(const FixedRateArguments& arguments) {
  return {arguments, (block_index() * block_warps + warp_index()) * arguments.strip_words};
}

template <class Coder>
LIBCOMET_DEVICE void encode_strips(const FixedRateArguments& arguments) {
  using T = typename Coder::Value;
  auto& values = shared_memory<Values<T>>();
  glimpse_if_watched<Coder>(arguments);
  const Tile tile = tile_of(arguments);
  values.load_from(static_cast<const T*>(arguments.values) + block_index() * tile_size, tile.count);
  barrier();
  if (has_strip(tile)) Coder::encode(strip_of(arguments), values);
}

template <class Coder>
LIBCOMET_DEVICE void decode_strips(const FixedRateArguments& arguments) {
  using T = typename Coder::Value;
  auto& values = shared_memory<Values<T>>();
  const Tile tile = tile_of(arguments);
  if (has_strip(tile)) Coder::decode(strip_of(arguments), values);
  barrier();
  values.store_to(static_cast<T*>(arguments.values) + block_index() * tile_size, tile.count);
}

}  // namespace comet::cuda
