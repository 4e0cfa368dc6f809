// Kernels that are plain loops over the formulas of format/. Each backend includes this file inside its own
// namespace, after kernels.hpp, so the compiler vectorises them once for each instruction set.
// Parameters are copied to locals, which shows the compiler that no store changes them.

/// Calls `function(index, random)` for each value of a tile.
template <class Function>
LIBCOMET_INLINE void for_each_dithered(std::uint64_t key, Function function) {
  for (std::size_t row = 0; row < tile_rows; ++row) {
    const std::uint32_t multiplier = format::row_multiplier(key, static_cast<std::uint32_t>(row));
    const std::uint32_t addend = format::row_addend(key, static_cast<std::uint32_t>(row));
    for (std::size_t column = 0; column < row_size; ++column) {
      function(row * row_size + column, multiplier * column_constants[column] + addend);
    }
  }
}

inline void add(std::uint16_t* symbols, std::uint32_t count, std::uint16_t amount) {
  for (std::size_t start = 0; start < count; start += row_size) {
    for (std::uint16_t& symbol : std::span<std::uint16_t, row_size>(symbols + start, row_size))
      symbol += amount;
  }
}

inline void group_unions(const Symbols& symbols, std::uint32_t groups, GroupNumbers& unions) {
  for (std::size_t group = 0; group < groups; ++group) {
    std::uint16_t all = 0;
    for (std::size_t i = 0; i < format::group_size; ++i) all |= symbols[group * format::group_size + i];
    unions[group] = all;
  }
}

inline void widen_loop(DType type, const std::uint16_t* __restrict in, float* __restrict out) {
  if (type == DType::bfloat16) {
    for (std::size_t i = 0; i < tile_size; ++i) out[i] = format::from_bfloat16(in[i]);
  } else {
    for (std::size_t i = 0; i < tile_size; ++i) out[i] = format::from_float16(in[i]);
  }
}

inline void narrow_loop(DType type, const float* __restrict in, std::uint16_t* __restrict out) {
  if (type == DType::bfloat16) {
    for (std::size_t i = 0; i < tile_size; ++i)
      out[i] = static_cast<std::uint16_t>(format::to_bfloat16(in[i]));
  } else {
    for (std::size_t i = 0; i < tile_size; ++i)
      out[i] = static_cast<std::uint16_t>(format::to_float16(in[i]));
  }
}

inline float choose_centres(const format::Survey& survey, const BlockFloats& block_sums, float inverse,
                            BlockNumbers& codes) {
  BlockFloats means;
  BlockFloats squares;
  for (std::size_t i = 0; i < means.size(); ++i) {
    means[i] = format::block_mean(block_sums[i], inverse);
    squares[i] = means[i] * means[i];
  }
  const format::Centring centring =
      format::choose_centring(survey, inverse, sum_neighbours(means), sum_neighbours(squares));
  for (std::size_t i = 0; i < means.size(); ++i) codes[i] = format::centre_code(centring, means[i]);
  return centring.granule;
}

inline void place_centres(const BlockNumbers& codes, float granule, BlockFloats& __restrict centres) {
  for (std::size_t i = 0; i < codes.size(); ++i) centres[i] = format::lifted_centre(codes[i], granule);
}

inline void share_grid(const format::Dithered& tile_coder, const format::Grid& tile_grid, BlockGrids& grids) {
  const format::Dithered coder = tile_coder;
  const format::Grid grid = tile_grid;
  for (std::size_t block = 0; block < format::tile_blocks; ++block) grids.set(block, grid);
  grids.set_floors(coder);
}

inline void choose_scales(const TileMagnitudes& magnitudes, BlockScales& __restrict scales) {
  std::uint32_t logarithms = 0;
  std::uint32_t count = 0;
  for (const float sum : magnitudes.sums) {
    logarithms += format::block_logarithm(sum);
    count += format::is_zero(sum) ? 0 : 1;
  }
  const float typical = format::typical_scale(logarithms, count);
  scales.typical = typical;
  for (std::size_t block = 0; block < format::tile_blocks; ++block)
    scales.exponents[block] = format::scale_exponent(typical, magnitudes.least_runs[block]);
}

inline void make_block_grids(const format::Dithered& tile_coder, float bound, const BlockScales& scales,
                             BlockGrids& __restrict grids) {
  const format::Dithered coder = tile_coder;
  const float typical = scales.typical;
  for (std::size_t block = 0; block < format::tile_blocks; ++block)
    grids.set(block, format::block_grid(bound, typical, scales.exponents[block], coder.precision));
  grids.set_floors(coder);
}

inline std::uint32_t share_centre(float bound, const BlockFloats& block_sums, const BlockFloats& inverses) {
  BlockFloats shares;
  for (std::size_t block = 0; block < shares.size(); ++block)
    shares[block] = format::centre_share(bound, block_sums[block], inverses[block]);
  return format::shared_centre_code(bound, sum_neighbours(shares));
}

inline void make_grids(const format::Precision& type, float reach, ValueGrids& grids) {
  const format::Precision precision = type;
  for (std::size_t i = 0; i < tile_size; ++i) {
    const format::Grid grid = format::make_grid(grids.bounds[i], reach, precision);
    grids.steps[i] = grid.step;
    grids.inverses[i] = grid.inverse;
    grids.limits[i] = grid.limit;
  }
}

inline void spread_centres(const BlockFloats& centres, Floats& each) {
  for (std::size_t block = 0; block < centres.size(); ++block) {
    for (std::size_t i = 0; i < format::block_size; ++i)
      each[block * format::block_size + i] = centres[block];
  }
}

inline void quantise_channels(const DitheredTile& tile, const ValueGrids& grids, const float* values,
                              Symbols& __restrict symbols) {
  const format::Dithered coder = tile.coder;
  Floats centres;
  spread_centres(tile.centres, centres);
  with_mapping(coder.mapping, [&](auto mapping) {
    for_each_dithered(tile.key, [&, coder](std::size_t i, std::uint32_t random) {
      const format::Grid grid{grids.steps[i], grids.inverses[i], grids.bounds[i], grids.limits[i]};
      symbols[i] =
          static_cast<std::uint16_t>(format::quantise<mapping()>(coder, grid, centres[i], random, values[i]));
    });
  });
}

inline void dequantise_channels(const DitheredTile& tile, const ValueGrids& grids, const Symbols& symbols,
                                float* __restrict values) {
  const format::Dithered coder = tile.coder;
  Floats centres;
  spread_centres(tile.centres, centres);
  with_mapping(coder.mapping, [&](auto mapping) {
    for_each_dithered(tile.key, [&, coder](std::size_t i, std::uint32_t random) {
      values[i] = format::dequantise<mapping()>(coder, grids.steps[i], centres[i], random, symbols[i]);
    });
  });
}

inline void quantise_nearest(const Spec& spec, const format::Grid& tile_grid, const float* values,
                             Symbols& __restrict symbols) {
  const format::Precision precision = format::precision_of(spec.type);
  const format::Grid grid = tile_grid;
  const bool keep_positive = spec.keep_positive;
  for (std::size_t i = 0; i < tile_size; ++i) {
    symbols[i] =
        static_cast<std::uint16_t>(format::quantise_nearest(values[i], grid, keep_positive, precision));
  }
}

// The residual x - left - above + above-left is a difference down the columns of differences along the tile.
inline void predict(Symbols& symbols, std::size_t stride) {
  Symbols along;
  for (std::size_t i = 0; i < tile_size; ++i)
    symbols[i] = static_cast<std::uint16_t>(format::unzigzag(symbols[i]));
  along[0] = symbols[0];
  for (std::size_t i = 1; i < tile_size; ++i)
    along[i] = static_cast<std::uint16_t>(symbols[i] - symbols[i - 1]);
  const auto fold = [](int residual) {
    const auto x = static_cast<std::int16_t>(residual);
    return static_cast<std::uint16_t>(2 * x ^ x >> 15);
  };
  for (std::size_t i = 0; i < stride; ++i) symbols[i] = fold(along[i]);
  for (std::size_t i = stride; i < tile_size; ++i) symbols[i] = fold(along[i] - along[i - stride]);
}

inline void dequantise_nearest(const Spec& spec, float step, const Symbols& points,
                               float* __restrict values) {
  const format::Precision precision = format::precision_of(spec.type);
  const bool keep_positive = spec.keep_positive;
  for (std::size_t i = 0; i < tile_size; ++i) {
    values[i] = format::dequantise_nearest(format::sign_extend(points[i]), step, keep_positive, precision);
  }
}

inline bool survey_pointwise(format::Pointwise& result, const float* values) {
  const format::Pointwise coder = result;
  std::uint32_t sum = 0;
  std::uint32_t count = 0;
  std::uint32_t signs = 0;
  std::uint32_t least = UINT32_MAX;
  for (std::size_t i = 0; i < tile_size; ++i) {
    const std::uint32_t codable = format::is_codable(coder, values[i]) ? UINT32_MAX : 0;
    sum += format::coarse_logarithm(values[i]) & codable;
    count -= codable;
    signs |= format::to_bits(values[i]) & codable;
    least = format::lesser(least, format::magnitude_bits(values[i]));
  }
  result.centre = format::pointwise_centre(coder, sum, count);
  result.signs = signs >> 31;
  return least == 0;
}

inline void quantise_pointwise(const format::Pointwise& coder, std::uint64_t key, const float* values,
                               Symbols& __restrict symbols) {
  for_each_dithered(key, [&, coder](std::size_t i, std::uint32_t random) {
    symbols[i] = static_cast<std::uint16_t>(format::quantise(coder, random, values[i]));
  });
}

inline void dequantise_pointwise(const format::Pointwise& coder, std::uint64_t key, const Symbols& symbols,
                                 float* __restrict values) {
  for_each_dithered(key, [&, coder](std::size_t i, std::uint32_t random) {
    values[i] = format::dequantise(coder, random, symbols[i]);
  });
}

inline float largest(std::span<const float> values, float huge) {
  std::uint32_t bits = 0;
  for (const float x : values) {
    const std::uint32_t size = format::magnitude_bits(x);
    bits = format::greater(bits, size & format::spread_sign(size - format::to_bits(huge)));
  }
  return format::from_bits(bits);
}

template <DType type, class Bits>
LIBCOMET_INLINE format::GlimpseSums glimpse_as(const Bits* values, std::uint32_t rows) {
  // Integers in the floats' order, and back again. Unlike floats, they may be compared in any sequence.
  const auto ordered = [](std::uint32_t bits) { return bits ^ format::spread_sign(bits) >> 1; };
  const float huge = format::precision_of(type).huge;
  const std::uint32_t count = format::glimpsed_rows(rows);
  format::GlimpseSums sums;
  for (std::uint32_t index = 0; index < count; ++index) {
    const Bits* row = values + std::size_t{format::glimpsed_row(index, rows / count)} * row_size;
    std::int32_t low = INT32_MAX;
    std::int32_t high = INT32_MIN;
    for (std::size_t i = 0; i < row_size; ++i) {
      const std::uint32_t bits = format::to_bits(format::widen(type, row[i]));
      const std::uint32_t kept =
          bits & format::spread_sign((bits & ~format::sign_bit) - format::to_bits(huge));
      low = format::lesser(low, static_cast<std::int32_t>(ordered(kept)));
      high = format::greater(high, static_cast<std::int32_t>(ordered(kept)));
    }
    sums.add_row(format::from_bits(ordered(static_cast<std::uint32_t>(low))),
                 format::from_bits(ordered(static_cast<std::uint32_t>(high))));
  }
  return sums;
}

inline format::GlimpseSums glimpse(DType type, const void* values, std::uint32_t rows) {
  if (type == DType::float32)
    return glimpse_as<DType::float32>(static_cast<const std::uint32_t*>(values), rows);
  const auto* halves = static_cast<const std::uint16_t*>(values);
  return type == DType::bfloat16 ? glimpse_as<DType::bfloat16>(halves, rows)
                                 : glimpse_as<DType::float16>(halves, rows);
}

inline void quantise_auto(const format::AutoQuant& tile_coder, const Floats& maxima, const Floats& bounds,
                          const float* values, Symbols& __restrict symbols) {
  const format::AutoQuant coder = tile_coder;
  for (std::size_t i = 0; i < tile_size; ++i) {
    symbols[i] = static_cast<std::uint16_t>(format::quantise(coder, maxima[i], bounds[i], values[i]));
  }
}

inline void dequantise_auto(const format::AutoQuant& tile_coder, const Floats& maxima, const Floats& bounds,
                            const Symbols& symbols, float* __restrict values) {
  const format::AutoQuant coder = tile_coder;
  for (std::size_t i = 0; i < tile_size; ++i) {
    values[i] = format::dequantise(coder, maxima[i], bounds[i], symbols[i]);
  }
}

inline void quantise_narrow(const format::NarrowFloat& tile_coder, const float* values,
                            Symbols& __restrict symbols) {
  const format::NarrowFloat coder = tile_coder;
  for (std::size_t i = 0; i < tile_size; ++i) {
    symbols[i] = static_cast<std::uint16_t>(format::quantise(coder, values[i]));
  }
}

inline void dequantise_narrow(const format::NarrowFloat& tile_coder, const Symbols& symbols,
                              float* __restrict values) {
  const format::NarrowFloat coder = tile_coder;
  for (std::size_t i = 0; i < tile_size; ++i) values[i] = format::dequantise(coder, symbols[i]);
}

inline void find_places(const format::Places& window, const std::uint32_t* origins,
                        const std::uint64_t* indices, Symbols& __restrict symbols) {
  const format::Places places = window;
  for (std::size_t i = 0; i < tile_size; ++i) {
    symbols[i] = static_cast<std::uint16_t>(format::place_of(places, origins[i], indices[i]));
  }
}

inline void find_indices(const format::Places& window, const std::uint32_t* origins, const Symbols& symbols,
                         std::uint64_t* __restrict indices) {
  const format::Places places = window;
  for (std::size_t i = 0; i < tile_size; ++i) indices[i] = format::index_of(places, origins[i], symbols[i]);
}

inline void set_loops(Kernels& kernels) {
  kernels.add = add;
  kernels.group_unions = group_unions;
  kernels.widen = widen_loop;
  kernels.narrow = narrow_loop;
  kernels.choose_centres = choose_centres;
  kernels.place_centres = place_centres;
  kernels.share_grid = share_grid;
  kernels.choose_scales = choose_scales;
  kernels.make_block_grids = make_block_grids;
  kernels.share_centre = share_centre;
  kernels.make_grids = make_grids;
  kernels.quantise_channels = quantise_channels;
  kernels.dequantise_channels = dequantise_channels;
  kernels.quantise_nearest = quantise_nearest;
  kernels.predict = predict;
  kernels.dequantise_nearest = dequantise_nearest;
  kernels.survey_pointwise = survey_pointwise;
  kernels.quantise_pointwise = quantise_pointwise;
  kernels.dequantise_pointwise = dequantise_pointwise;
  kernels.largest = largest;
  kernels.glimpse = glimpse;
  kernels.quantise_auto = quantise_auto;
  kernels.dequantise_auto = dequantise_auto;
  kernels.quantise_narrow = quantise_narrow;
  kernels.dequantise_narrow = dequantise_narrow;
  kernels.find_places = find_places;
  kernels.find_indices = find_indices;
}
