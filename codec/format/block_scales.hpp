// `BoundKind::by_block`: each block's bound follows a scale of its own, which outliers hardly move.
//
// Blocks share their tile's typical scale, as equal steps give the least error for their bits. A block leaves
// it, by a power of two, only as far as it must to stay near its own least run of values. So a small token
// keeps its precision even in a block that it shares with a huge one, and a huge token gets coarse steps.
#pragma once

#include <cstdint>

#include "codec/format/bounded.hpp"

namespace comet::format {

/// The widths of tokens are multiples of this, so no run holds values of two.
inline constexpr std::uint32_t run_size = 8;
inline constexpr std::uint32_t block_runs = block_size / run_size;
/// The RMS of normal values, over their mean magnitude.
inline constexpr float rms_over_mean_magnitude = 1.25F;
/// A block's scale is at most this many times the mean magnitude of each of its runs that is not all zeros.
inline constexpr float most_scale_over_run = 5;
/// It is no more than this many octaves below the highest scale that keeps that promise.
inline constexpr std::int32_t scale_octaves = 2;

/// A block's scale is its tile's with another exponent, and that is all that is stored of it.
inline constexpr std::uint32_t scale_exponent_bits = 8;
inline constexpr std::uint32_t mantissa_width = 23;
inline constexpr std::uint32_t mantissa_mask = (1U << mantissa_width) - 1;

/// Of a block's magnitudes, without the huge ones. Sums go by neighbours, pair by pair.
struct BlockMagnitudes {
  float sum;
  float least_run;  ///< The least sum of a run that is not zero; zero if there is none.
};

/// The lesser of two sums of magnitudes, passing over zero.
LIBCOMET_INLINE float least_non_zero(float a, float b) {
  return from_bits(lesser(to_bits(a) - 1, to_bits(b) - 1) + 1);
}

/// A float's bits rise as its logarithm does. Those of a whole tile's blocks add up within 32 bits.
LIBCOMET_INLINE std::uint32_t block_logarithm(float sum) { return to_bits(sum) / tile_blocks; }

/// From the geometric mean over the `count` blocks that are not all zeros.
LIBCOMET_INLINE float typical_scale(std::uint32_t sum_of_logarithms, std::uint32_t count) {
  return from_bits(sum_of_logarithms / greater(count, 1U) * tile_blocks) *
         (rms_over_mean_magnitude / block_size);
}

LIBCOMET_INLINE std::uint32_t scale_exponent(float typical, float least_run) {
  // The margin covers the rounding of the run's sum.
  const float most = least_run * (most_scale_over_run / run_size * (1 - 0x1p-18F));
  const auto highest =
      static_cast<std::int32_t>(to_bits(most) - (to_bits(typical) & mantissa_mask)) >> mantissa_width;
  const auto usual = static_cast<std::int32_t>(to_bits(typical) >> mantissa_width);
  const std::int32_t own = greater(lesser(greater(usual, highest - scale_octaves), highest), 0);
  return static_cast<std::uint32_t>(is_zero(least_run) ? usual : own);
}

/// Any exponent gives a finite step.
LIBCOMET_INLINE Grid block_grid(float bound, float typical, std::uint32_t exponent,
                                const Precision& precision) {
  constexpr float reach_over_scale = 8;
  constexpr std::uint32_t highest_exponent = 127 + 32;
  const float scale =
      from_bits(lesser(exponent, highest_exponent) << mantissa_width | (to_bits(typical) & mantissa_mask));
  return make_grid(bound * scale, reach_over_scale * scale, precision);
}

/// What a block adds to the centre that its tile's blocks share, in steps. One outlier cannot pull it far.
LIBCOMET_INLINE float centre_share(float bound, float block_sum, float inverse) {
  const float most = lesser(1 / bound, max_steps);
  return lesser(greater(block_mean(block_sum, inverse), -most), most) / tile_blocks;
}

/// The shared centre is stored as `centre_code` does, in whole steps or these parts of one.
LIBCOMET_INLINE float shared_centre_granule(float bound) { return bound < 0x1p-10F ? 1 : 0.25F; }

LIBCOMET_INLINE std::uint32_t shared_centre_code(float bound, float centre) {
  return nearest(centre / shared_centre_granule(bound)) + centre_bias;
}

}  // namespace comet::format
