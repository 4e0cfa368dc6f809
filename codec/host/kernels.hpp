// The loops over a tile. A backend is one table of them; everything that decides the layout is shared.
//
// Each takes a whole tile unless it is given a count. Short tiles are padded before they get here.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "codec/codec.hpp"
#include "codec/format/block_scales.hpp"
#include "codec/format/bounded.hpp"
#include "codec/format/fixed_width.hpp"
#include "codec/format/glimpse.hpp"
#include "codec/format/pointwise.hpp"
#include "codec/format/selection.hpp"
#include "codec/format/sums.hpp"
#include "codec/host/bit_stream.hpp"
#include "codec/statistics.hpp"

namespace comet::host {

using format::row_size;
using format::tile_rows;
using format::tile_size;

/// Kernels that compact or expand may touch this many bytes past the last value.
inline constexpr std::size_t overrun = 64;

/// One `T` for each value of a tile. Left uninitialised, as clearing it would cost as much as a pass.
template <class T>
struct alignas(64) TileArray : std::array<T, tile_size + overrun> {};

using Floats = TileArray<float>;
using Symbols = TileArray<std::uint16_t>;
using Quotients = TileArray<std::uint8_t>;
using Bitmap = std::array<std::uint64_t, tile_size / 64>;
using BlockFloats = std::array<float, format::tile_blocks>;
using BlockNumbers = std::array<std::uint32_t, format::tile_blocks>;
using GroupNumbers = std::array<std::uint32_t, format::tile_groups>;

/// Memory that is needed soon. Kernels fetch it a line at a time while they compute.
struct Upcoming {
  const std::byte* next = nullptr;
  std::size_t stride = 0;

  LIBCOMET_INLINE void fetch_line() {
    __builtin_prefetch(next, 0, 2);
    next += stride;
  }
};

struct Survey : format::Survey {
  /// True only if the survey left no value out. A backend need not find out.
  bool nothing_huge = false;
};

/// A `format::BlockMagnitudes` for each block.
struct TileMagnitudes {
  BlockFloats sums, least_runs;
};

/// A `format::Grid` for each block, and its `format::floor_of`.
struct BlockGrids {
  BlockFloats steps, inverses, bounds, limits, floors;

  [[nodiscard]] LIBCOMET_INLINE format::Grid at(std::size_t block) const {
    return {steps[block], inverses[block], bounds[block], limits[block]};
  }
  LIBCOMET_INLINE void set(std::size_t block, const format::Grid& grid) {
    steps[block] = grid.step;
    inverses[block] = grid.inverse;
    bounds[block] = grid.bound;
    limits[block] = grid.limit;
  }
  /// Once all the steps are set. Within their loop, it would keep that from being vectorised.
  LIBCOMET_INLINE void set_floors(format::Dithered coder) {
    for (std::size_t block = 0; block < floors.size(); ++block)
      floors[block] = format::floor_of(coder, steps[block]);
  }
};

/// The scales of `BoundKind::by_block`, as they are stored.
struct BlockScales {
  float typical;
  BlockNumbers exponents;
};

/// Everything that the dithered quantiser needs for a tile.
struct DitheredTile {
  format::Dithered coder;
  BlockGrids grids;
  std::uint64_t key;
  BlockFloats centres;
  std::uint32_t rows = tile_rows;    ///< That hold values. The kernels may leave the rest unwritten.
  bool surely_within_bound = false;  ///< Then the quantiser may skip its check.
  Upcoming upcoming;                 ///< A line for each row to quantise, and two to dequantise.
};

/// With bounds by channel, `DitheredTile::grids` give way to a grid for each value.
struct ValueGrids {
  Floats steps, inverses, bounds, limits;
};

struct Kernels {
  // Values of `size` bytes, as bits.
  void (*differs)(std::size_t size, const void* values, std::uint64_t from, Bitmap& bits);
  void (*select)(std::size_t size, const Bitmap& bits, std::uint64_t clear, std::uint64_t set, void* values);
  /// Copies the values at the set bits, in order.
  void (*compact)(std::size_t size, const void* values, const Bitmap& bits, void* list);
  /// The reverse, with zeros elsewhere.
  void (*expand)(std::size_t size, const void* list, const Bitmap& bits, void* values);

  std::uint32_t (*count_ones)(const Bitmap& bits);
  void (*write_bitmap)(const Bitmap& bits, BitWriter& out);
  bool (*read_bitmap)(BitReader& in, Bitmap& bits);

  /// `numbers` is not empty; each takes at most `bits` bits, and they span less than 2^15.
  void (*write_field)(std::span<const std::uint32_t> numbers, std::uint32_t bits, BitWriter& out);
  void (*read_field)(BitReader& in, std::uint32_t bits, std::span<std::uint32_t> numbers);

  // Symbols. `planes` holds the number of bit planes of each group.
  /// To whole rows.
  void (*add)(std::uint16_t* symbols, std::uint32_t count, std::uint16_t amount);
  /// `symbols` holds zeros from `count` to the end of its last group.
  void (*rice_planes)(const Symbols& symbols, std::uint32_t count, GroupNumbers& planes);
  void (*group_unions)(const Symbols& symbols, std::uint32_t groups, GroupNumbers& unions);
  void (*split)(const Symbols& symbols, std::uint32_t rows, const GroupNumbers& planes, std::byte* words,
                Quotients& quotients);
  void (*join)(const Quotients& quotients, std::uint32_t rows, const GroupNumbers& planes,
               const std::byte* words, Symbols& symbols);
  void (*write_unary)(const Quotients& quotients, std::uint32_t count, BitWriter& out);
  /// False unless `bytes`, whole words, holds just `count` ones.
  bool (*read_unary)(std::span<const std::byte> bytes, std::uint32_t count, Quotients& quotients);

  // 16-bit floats.
  void (*widen)(DType type, const std::uint16_t* in, float* out);
  void (*narrow)(DType type, const float* in, std::uint16_t* out);

  void (*inside)(const float* values, format::Limits limits, Bitmap& bits);
  /// `block_sums` may be null. Fetches a line for each row.
  Survey (*survey)(const float* values, float huge, BlockFloats* block_sums, Upcoming upcoming);
  /// Gives each block its centre's code, and returns the granule.
  float (*choose_centres)(const format::Survey& survey, const BlockFloats& block_sums, float inverse,
                          BlockNumbers& codes);
  void (*place_centres)(const BlockNumbers& codes, float granule, BlockFloats& centres);
  void (*share_grid)(const format::Dithered& coder, const format::Grid& grid, BlockGrids& grids);
  void (*sum_runs)(const float* values, float huge, TileMagnitudes& magnitudes);
  void (*choose_scales)(const TileMagnitudes& magnitudes, BlockScales& scales);
  void (*make_block_grids)(const format::Dithered& coder, float bound, const BlockScales& scales,
                           BlockGrids& grids);
  /// The code of the one centre of a tile with bounds by block.
  std::uint32_t (*share_centre)(float bound, const BlockFloats& block_sums, const BlockFloats& inverses);
  /// False only if no symbol is `format::patch_symbol`.
  bool (*quantise)(const DitheredTile& tile, const float* values, Symbols& symbols);
  void (*dequantise)(const DitheredTile& tile, const Symbols& symbols, float* values);
  Statistics (*measure)(const float* values, std::size_t count);
  /// Of a tensor with so many whole rows.
  format::GlimpseSums (*glimpse)(DType type, const void* values, std::uint32_t rows);
  /// A quick check, which a backend may lack. It vouches only for finite values strictly inside their
  /// allowances.
  Deviation (*deviation)(const float* original, const float* decoded, const Floats& allowances,
                         bool keep_positive);

  // The other quantisers.
  void (*make_grids)(const format::Precision& precision, float reach, ValueGrids& grids);
  void (*quantise_channels)(const DitheredTile& tile, const ValueGrids& grids, const float* values,
                            Symbols& symbols);
  void (*dequantise_channels)(const DitheredTile& tile, const ValueGrids& grids, const Symbols& symbols,
                              float* values);
  void (*quantise_nearest)(const Spec& spec, const format::Grid& grid, const float* values, Symbols& symbols);
  /// Turns zigzagged points into zigzagged Lorenzo residuals, in rows of `stride`.
  void (*predict)(Symbols& symbols, std::size_t stride);
  /// Turns those residuals into points.
  void (*accumulate)(Symbols& symbols, std::size_t stride);
  void (*dequantise_nearest)(const Spec& spec, float step, const Symbols& points, float* values);
  /// Sets the coder's centre and signs, and returns whether any value is zero.
  bool (*survey_pointwise)(format::Pointwise& coder, const float* values);
  void (*quantise_pointwise)(const format::Pointwise& coder, std::uint64_t key, const float* values,
                             Symbols& symbols);
  void (*dequantise_pointwise)(const format::Pointwise& coder, std::uint64_t key, const Symbols& symbols,
                               float* values);
  float (*largest)(std::span<const float> values, float huge);
  void (*quantise_auto)(const format::AutoQuant& coder, const Floats& maxima, const Floats& bounds,
                        const float* values, Symbols& symbols);
  void (*dequantise_auto)(const format::AutoQuant& coder, const Floats& maxima, const Floats& bounds,
                          const Symbols& symbols, float* values);
  void (*quantise_narrow)(const format::NarrowFloat& coder, const float* values, Symbols& symbols);
  void (*dequantise_narrow)(const format::NarrowFloat& coder, const Symbols& symbols, float* values);
  void (*find_places)(const format::Places& places, const std::uint32_t* origins,
                      const std::uint64_t* indices, Symbols& symbols);
  void (*find_indices)(const format::Places& places, const std::uint32_t* origins, const Symbols& symbols,
                       std::uint64_t* indices);
};

const Kernels& scalar_kernels();
const Kernels& simd_kernels();

inline const Kernels& kernels_of(Backend backend) {
  return backend == Backend::simd ? simd_kernels() : scalar_kernels();
}

/// Calls `function` with a zero of the unsigned type of `size` bytes.
template <class Function>
LIBCOMET_INLINE void with_unsigned(std::size_t size, Function function) {
  switch (size) {
    case 1:
      return function(std::uint8_t{});
    case 2:
      return function(std::uint16_t{});
    case 4:
      return function(std::uint32_t{});
    default:
      return function(std::uint64_t{});
  }
}

template <class Function>
LIBCOMET_INLINE void with_mapping(format::Mapping mapping, Function function) {
  using enum format::Mapping;
  if (mapping == centred) return function(std::integral_constant<format::Mapping, centred>{});
  if (mapping == one_sided) return function(std::integral_constant<format::Mapping, one_sided>{});
  return function(std::integral_constant<format::Mapping, mirrored>{});
}

/// Calls `function` with the index of each set bit, in order.
template <class Function>
LIBCOMET_INLINE void for_each_one(const Bitmap& bits, Function function) {
  for (std::uint32_t word = 0; word < bits.size(); ++word) {
    for (std::uint64_t rest = bits[word]; rest != 0; rest &= rest - 1) {
      function(word * 64 + static_cast<std::uint32_t>(std::countr_zero(rest)));
    }
  }
}

/// Adds neighbours, pair by pair, up to the whole.
template <std::size_t count>
LIBCOMET_INLINE float sum_neighbours(const std::array<float, count>& values) {
  if constexpr (count == 1) {
    return values[0];
  } else {
    std::array<float, count / 2> sums;
    for (std::size_t i = 0; i < sums.size(); ++i) sums[i] = values[2 * i] + values[2 * i + 1];
    return sum_neighbours(sums);
  }
}

/// Works out each block's magnitudes from the sums of its runs. `count` of them are left for each block.
template <std::size_t count>
LIBCOMET_INLINE void merge_runs(const std::array<float, count * format::tile_blocks>& sums,
                                const std::array<float, count * format::tile_blocks>& least,
                                TileMagnitudes& magnitudes) {
  if constexpr (count == 1) {
    magnitudes = {sums, least};
  } else {
    std::array<float, count / 2 * format::tile_blocks> merged_sums;
    std::array<float, count / 2 * format::tile_blocks> merged_least;
    for (std::size_t i = 0; i < merged_sums.size(); ++i) {
      merged_sums[i] = sums[2 * i] + sums[2 * i + 1];
      merged_least[i] = format::least_non_zero(least[2 * i], least[2 * i + 1]);
    }
    merge_runs<count / 2>(merged_sums, merged_least, magnitudes);
  }
}

inline constexpr auto column_constants = [] {
  std::array<std::uint32_t, row_size> constants{};
  for (std::uint32_t column = 0; column < row_size; ++column)
    constants[column] = format::column_constant(column);
  return constants;
}();

}  // namespace comet::host
