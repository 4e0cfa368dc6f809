// The dithered quantiser in SIMD, with the very floats of format/bounded.hpp. simd.cpp includes this file
// once for each instruction set.

struct Dither {
  IntVector random;
  FloatVector fraction;
  FloatVector offset;
};

/// A block's grid in every lane. What a kernel does not use of it is never loaded.
struct GridVectors {
  FloatVector step, inverse, floor;
  // Magnitudes are compared as integers, where NaN is the largest.
  IntVector worst_error, worst_size;
};

HWY_INLINE GridVectors grid_vectors(const BlockGrids& grids, std::size_t block) {
  return {hn::Set(df, grids.steps[block]), hn::Set(df, grids.inverses[block]),
          hn::Set(df, grids.floors[block]), hn::Sub(as_ints(hn::Set(df, grids.bounds[block])), splat(1)),
          hn::Sub(as_ints(hn::Set(df, grids.limits[block])), splat(1))};
}

/// Calls `function(index, grid, first, second)` with the dither of each two vectors, and fetches `lines` a
/// row.
template <std::size_t lines, class Function>
HWY_INLINE void for_each_dithered_pair(const DitheredTile& tile, Function function) {
  HWY_ALIGN std::array<std::uint32_t, tile_rows> multipliers;
  HWY_ALIGN std::array<std::uint32_t, tile_rows> addends;
  for (std::uint32_t row = 0; row < tile_rows; ++row) {
    multipliers[row] = format::row_multiplier(tile.key, row);
    addends[row] = format::row_addend(tile.key, row);
  }
  Upcoming upcoming = tile.upcoming;
  const std::size_t rows = tile.rows;
  for (std::size_t row = 0; row < rows; ++row) {
    for (std::size_t line = 0; line < lines; ++line) upcoming.fetch_line();
    const auto multiplier = hn::Set(du, multipliers[row]);
    const auto addend = hn::Set(du, addends[row]);
    const std::size_t block = row / (format::block_size / row_size);
    const auto centre = hn::Set(df, tile.centres[block]);
    const GridVectors grid = grid_vectors(tile.grids, block);
    const auto dither = [&](std::size_t column) HWY_ATTR {
      const auto random = hn::Add(hn::Mul(multiplier, hn::LoadU(du, &column_constants[column])), addend);
      const auto fraction = hn::Or(hn::BitCast(df, hn::ShiftRight<9>(random)), hn::Set(df, 1));
      return Dither{hn::BitCast(di, random), fraction, hn::Sub(centre, fraction)};
    };
#pragma GCC unroll 2
    for (std::size_t column = 0; column < row_size; column += 2 * lanes) {
      function(row * row_size + column, grid, dither(column), dither(column + lanes));
    }
  }
}

/// Points that pass the check fit 16 bits, so they are ranked two vectors at a time.
template <format::Mapping mapping>
HWY_INLINE ShortVector rank_points(ShortVector points, const Dither& first, const Dither& second) {
  if constexpr (mapping == format::Mapping::centred) {
    const auto flip = hn::ShiftRight<15>(pack_signs(first.random, second.random));
    const auto turned = hn::Sub(hn::Xor(points, flip), flip);
    return hn::Xor(hn::Add(turned, turned), hn::ShiftRight<15>(turned));
  } else {
    const auto above = splat(format::to_bits(format::swap_above));
    const auto past =
        pack_signs(hn::Sub(above, as_ints(first.fraction)), hn::Sub(above, as_ints(second.fraction)));
    const auto swap = hn::And(past, hn::Sub(points, hn::Set(ds, 2)));  // In the sign bits.
    return hn::Xor(
        points, hn::BitCast(ds, hn::ShiftRight<15>(hn::BitCast(hn::RebindToUnsigned<decltype(ds)>(), swap))));
  }
}

/// How the quantiser makes sure of the bound.
enum class Check : std::uint8_t { none, as_float32, after_rounding };

template <format::Mapping mapping, Check check>
HWY_NOINLINE bool quantise_as(const DitheredTile& tile, const float* values, Symbols& symbols) {
  using enum format::Mapping;
  const auto least_normal = hn::Set(df, tile.coder.precision.least_normal);
  const auto rounding_scale = hn::Set(df, tile.coder.precision.rounding_scale);

  struct Rounded {
    IntVector x, point, size, error;
  };
  const auto round = [=](std::size_t i, const GridVectors& grid, const Dither& dither) HWY_ATTR {
    const auto x = hn::LoadU(df, values + i);
    const auto value = mapping == mirrored ? hn::Abs(x) : x;
    const Nearest point = nearest(hn::Sub(hn::Mul(value, grid.inverse), dither.offset));
    auto decoded = hn::Mul(hn::Add(point.value, dither.offset), grid.step);
    if constexpr (mapping != centred) decoded = hn::Max(decoded, grid.floor);
    if constexpr (check == Check::after_rounding) {
      const auto binade = as_floats(hn::And(as_ints(decoded), splat(format::exponent_bits)));
      const auto shifter = hn::Mul(hn::Max(binade, least_normal), rounding_scale);
      decoded = hn::Sub(hn::Add(decoded, shifter), shifter);
    }
    return Rounded{as_ints(x), point.bits, magnitude_bits(x), magnitude_bits(hn::Sub(decoded, value))};
  };

  auto* out = reinterpret_cast<std::int16_t*>(symbols.data());
  bool patched = false;
  const auto quantise_pair = [=, &patched](auto zeros, std::size_t i, const GridVectors& grid,
                                           const Dither& first, const Dither& second) HWY_ATTR {
    const Rounded a = round(i, grid, first);
    const Rounded b = round(i + lanes, grid, second);
    auto symbol = rank_points<mapping>(pack_small(a.point, b.point), first, second);
    if constexpr (mapping == mirrored) {
      symbol = hn::Sub(hn::Add(symbol, symbol), hn::ShiftRight<15>(pack_signs(a.x, b.x)));
    }
    if constexpr (zeros()) symbol = hn::Add(symbol, hn::Set(ds, 1));
    if constexpr (check != Check::none) {
      const auto fails = [&](IntVector error, IntVector size) HWY_ATTR {
        return hn::Or(hn::Gt(error, grid.worst_error), hn::Gt(size, grid.worst_size));
      };
      if (!hn::AllFalse(di, fails(hn::Max(a.error, b.error), hn::Max(a.size, b.size)))) [[unlikely]] {
        patched = true;
        symbol = hn::Or(symbol, pack_small(hn::VecFromMask(di, fails(a.error, a.size)),
                                           hn::VecFromMask(di, fails(b.error, b.size))));
      }
    }
    if constexpr (zeros()) {
      // A one-sided tile may still hold huge negative values, but then it is checked.
      const auto sizes = mapping == one_sided && check == Check::none ? pack_positive(a.x, b.x)
                                                                      : pack_positive(a.size, b.size);
      symbol = hn::IfThenElseZero(hn::Gt(sizes, hn::Zero(ds)), symbol);
    }
    hn::Store(in_order(symbol), ds, out + i);
  };
  const auto run = [&](auto zeros) HWY_ATTR {
    for_each_dithered_pair<1>(
        tile, [=](std::size_t i, const GridVectors& grid, const Dither& first, const Dither& second)
                  HWY_ATTR { quantise_pair(zeros, i, grid, first, second); });
  };
  tile.coder.zeros != 0 ? run(std::true_type{}) : run(std::false_type{});
  return patched;
}

inline bool quantise(const DitheredTile& tile, const float* values, Symbols& symbols) {
  bool patched = false;
  with_mapping(tile.coder.mapping, [&](auto mapping) {
    if (tile.surely_within_bound) {
      patched = quantise_as<mapping(), Check::none>(tile, values, symbols);
    } else if (tile.coder.precision.dropped_bits == 0) {
      patched = quantise_as<mapping(), Check::as_float32>(tile, values, symbols);
    } else {
      patched = quantise_as<mapping(), Check::after_rounding>(tile, values, symbols);
    }
  });
  return patched;
}

HWY_INLINE IntVector swap_first_cells(IntVector point, FloatVector fraction) {
  const auto past = hn::Sub(splat(format::to_bits(format::swap_above)), as_ints(fraction));
  const auto swap = hn::BitCast(du, hn::And(past, hn::Sub(point, splat(2))));  // In the sign bits.
  return hn::Xor(point, hn::BitCast(di, hn::ShiftRight<31>(swap)));
}

template <format::Mapping mapping, bool has_zeros>
HWY_NOINLINE void dequantise_as(const DitheredTile& tile, const Symbols& symbols, float* values) {
  using enum format::Mapping;
  const auto zeros = splat(has_zeros ? 1 : 0);
  const std::uint16_t* in = symbols.data();
  const auto restore = [=](std::size_t i, const GridVectors& grid, const Dither& dither) HWY_ATTR {
    const auto symbol = hn::PromoteTo(di, hn::Load(d16, in + i));
    const auto rank = hn::Sub(symbol, zeros);
    const auto odd = hn::ShiftLeft<31>(rank);
    FloatVector point;
    if constexpr (mapping == centred) {
      const hn::RebindToUnsigned<decltype(ds)> halves;
      const auto distance = hn::BitCast(di, hn::AverageRound(hn::BitCast(halves, rank), hn::Zero(halves)));
      const auto sign = hn::And(hn::Xor(odd, dither.random), splat(format::sign_bit));
      point = hn::Or(hn::ConvertTo(df, distance), as_floats(sign));
    } else {
      const auto size = mapping == mirrored ? hn::ShiftRight<1>(rank) : rank;
      point = hn::ConvertTo(df, swap_first_cells(size, dither.fraction));
    }
    auto decoded = hn::Mul(hn::Add(point, dither.offset), grid.step);
    if constexpr (mapping != centred) decoded = hn::Max(decoded, grid.floor);
    if constexpr (mapping == mirrored) decoded = hn::Or(decoded, as_floats(odd));
    if constexpr (has_zeros) decoded = zero_unless(symbol, decoded);
    hn::StoreU(decoded, df, values + i);
  };
  for_each_dithered_pair<2>(
      tile, [=](std::size_t i, const GridVectors& grid, const Dither& first, const Dither& second) HWY_ATTR {
        restore(i, grid, first);
        restore(i + lanes, grid, second);
      });
}

inline void dequantise(const DitheredTile& tile, const Symbols& symbols, float* values) {
  with_mapping(tile.coder.mapping, [&](auto mapping) {
    (tile.coder.zeros != 0 ? dequantise_as<mapping(), true> : dequantise_as<mapping(), false>)(tile, symbols,
                                                                                               values);
  });
}

inline void set_dithered_kernels(Kernels& kernels) {
  kernels.quantise = quantise;
  kernels.dequantise = dequantise;
}
