// Checks a decoded segment against the promise of its encoding, value by value.
#include <algorithm>
#include <bitset>
#include <cmath>
#include <limits>

#include "codec/codec.hpp"
#include "codec/format/groups.hpp"
#include "codec/host/quantisers.hpp"
#include "codec/validate.hpp"

namespace comet {
namespace {

/// How far from `x`, which is finite and not zero, its decoding may lie.
double allowance(const Spec& spec, float x, float bound, float largest) {
  const format::Precision precision = format::precision_of(spec.type);
  switch (spec.encoding) {
    case Encoding::bounded:
      return bound;
    case Encoding::pointwise:
      // A fixed-rate code has float32's exponents, below which its steps stay even.
      return double{spec.bound} * std::max(std::fabs(x), spec.width != 0 ? 0x1p-126F : 0);
    case Encoding::minifloat: {
      const format::NarrowFloat coder = format::make_narrow_float(spec);
      const float rounded = format::dequantise(coder, format::quantise(coder, x));
      return std::fabs(double{format::widen(spec.type, format::narrow(spec.type, rounded))} - x);
    }
    default: {
      // The largest values saturate, a whole step away; rounding to the type can double that.
      // A bound counts as at least 2^-90.
      const double step =
          std::max({2.0 * bound, 0x1p-89, largest * 0x1.02p-15, double{precision.least_positive}});
      return step * (precision.dropped_bits == 0 ? 1.01 : 2.01);
    }
  }
}

/// What a fixed rate promises of one group's errors, from its values alone. Returns whether it has the codes
/// to tell NaN and both infinities apart.
bool bound_group(const Spec& spec, std::span<const float> values, std::span<float> bounds) {
  format::Extent extent;
  std::uint32_t kinds = 0;
  for (const float x : values) {
    kinds |= format::non_finite_kind(x);
    if (format::is_finite(x)) extent = format::merged(extent, {x == 0 ? format::infinity : x, x, x == 0});
  }
  const bool split = spec.keep_positive && extent.low < 0;
  const int left = (1 << spec.width) - (extent.has_zero ? 1 : 0) - (split ? 1 : 0);
  const int escapes = kinds == 2 || kinds == 4 ? 1 : static_cast<int>(format::width_of(kinds));
  // An outlier takes a code only where that makes the steps finer.
  const int steps = left - escapes - 1;
  // The low end is rounded down to a bfloat16, and the step up to seven bits.
  const double peak = std::max(format::peak_of(extent), format::least_unit * 0x1p21F);
  const double length = std::max(double{extent.high} - extent.low, 0.0) + peak * 0x1p-7;
  const double step = std::max(length / std::max(steps, 1) * 1.02, std::ldexp(peak, -4 - spec.width));
  // Stochastic rounding may serve a block that has no negative value, once an outlier is taken out.
  const float first_low = std::ranges::min(values.first(format::block_size));
  const float second_low = std::ranges::min(values.last(format::block_size));
  const bool signed_blocks = kinds == 0 && first_low < 0 && second_low < 0 && first_low != second_low;
  const bool halved = steps > 0 && (spec.keep_positive || signed_blocks);
  const format::Precision precision = format::precision_of(spec.type);
  const double rounding = std::ldexp(peak + step, static_cast<int>(precision.dropped_bits) - 23);
  const double bound = (halved ? step / 2 : step) + std::ldexp(step, spec.width - 15) + rounding +
                       precision.least_positive + (peak > -format::lowest_low ? peak * 0x1p-8 : 0);
  std::ranges::fill(bounds, static_cast<float>(bound));
  return steps >= 0;
}

/// What `BoundKind::by_block` promises, from the values alone.
void bound_runs(const Spec& spec, const float* values, host::Floats& bounds) {
  const float huge = format::precision_of(spec.type).huge;
  for (std::size_t start = 0; start < tile_values; start += format::run_size) {
    double sum = 0;
    for (const float x : std::span(values + start, format::run_size))
      sum += std::fabs(format::unless_huge(x, huge));
    const double bound = spec.bound * sum * format::most_scale_over_run / format::run_size;
    std::fill_n(&bounds[start], format::run_size, static_cast<float>(bound));
  }
}

/// Settles nearly every tile of the two encodings that training uses most. An error that rounds to less than
/// a float is less than it, so float32 is enough.
bool compare_quickly(const host::Tile& tile, const float* original, const std::byte* decoded,
                     host::Floats& bounds, Deviation& deviation) {
  const Spec& spec = tile.spec;
  if (tile.kernels.deviation == nullptr) return false;
  if (spec.encoding == Encoding::pointwise) {
    for (std::size_t i = 0; i < tile_values; ++i) bounds[i] = spec.bound * std::fabs(original[i]);
  } else if (spec.encoding != Encoding::bounded) {
    return false;
  }
  host::TileBytes whole;
  host::Floats buffer;
  const Deviation found =
      tile.kernels.deviation(original, host::as_floats(tile, host::padded(tile, decoded, whole), buffer),
                             bounds, spec.keep_positive);
  if (!found.promise_kept) return false;
  deviation.largest_error = std::max(deviation.largest_error, found.largest_error);
  deviation.squared_error += found.squared_error;
  return true;
}

void compare_lossy(const host::Tile& tile, const std::byte* original, const std::byte* decoded,
                   bool checks_groups, Deviation& deviation) {
  const Spec& spec = tile.spec;
  host::TileBytes whole;
  host::Floats buffer;
  const float* floats = host::as_floats(tile, host::padded(tile, original, whole), buffer);
  const host::Survey survey = tile.kernels.survey(floats, format::precision_of(spec.type).huge, nullptr, {});
  host::Floats bounds;
  std::bitset<format::tile_groups> short_of_codes;
  if (spec.encoding == Encoding::minifloat) {
    bounds.fill(0);
  } else if (spec.encoding == Encoding::bounded && spec.width != 0 && !checks_groups) {
    bounds.fill(std::numeric_limits<float>::max());
  } else if (spec.encoding == Encoding::bounded && spec.width != 0) {
    for (std::size_t start = 0; start < tile_values; start += format::group_size) {
      short_of_codes[start / format::group_size] =
          !bound_group(spec, {floats + start, format::group_size}, {&bounds[start], format::group_size});
    }
  } else if (spec.bound_kind == BoundKind::by_block) {
    bound_runs(spec, floats, bounds);
  } else {
    host::spread_bounds(tile, format::tile_bound(spec, survey, tile.count), bounds);
  }
  if (compare_quickly(tile, floats, decoded, bounds, deviation)) return;

  for (std::size_t i = 0; i < tile.count; ++i) {
    const auto before = static_cast<std::uint32_t>(host::value_at(original, tile.value_size(), i));
    const auto after = static_cast<std::uint32_t>(host::value_at(decoded, tile.value_size(), i));
    if (before == after) continue;
    const float x = format::widen(spec.type, before);
    const float y = format::widen(spec.type, after);
    if (!format::is_finite(x) || !format::is_finite(y)) {
      // A fixed rate keeps no NaN's payload.
      const bool may_be_nan =
          format::is_nan(x) || (!format::is_finite(x) && short_of_codes[i / format::group_size]);
      if (spec.width == 0 || !may_be_nan || !format::is_nan(y)) deviation.promise_kept = false;
      continue;
    }
    const double error = std::fabs(double{y} - x);
    deviation.largest_error = std::max(deviation.largest_error, error);
    deviation.squared_error += error * error;
    const bool close =
        format::is_zero(x) ? format::is_zero(y) : error <= allowance(spec, x, bounds[i], survey.largest);
    const bool sign_lost = spec.keep_positive && format::is_positive(x) != format::is_positive(y);
    if (!close || sign_lost) deviation.promise_kept = false;
  }
}

bool masks_match(const Spec& spec, std::span<const std::byte> original, std::span<const std::byte> decoded) {
  if (spec.type == DType::bits8) {
    return std::ranges::equal(original, decoded, {},
                              [](std::byte x) { return static_cast<std::byte>(x != std::byte{0}); });
  }
  const std::size_t size = size_of(spec.type);
  const format::Limits limits = format::limits_of(spec.interval);
  const std::uint32_t inside = format::narrow(spec.type, spec.interval.inside);
  const std::uint32_t outside = format::narrow(spec.type, spec.interval.outside);
  for (std::size_t i = 0; i < original.size() / size; ++i) {
    const float x =
        format::widen(spec.type, static_cast<std::uint32_t>(host::value_at(original.data(), size, i)));
    if (host::value_at(decoded.data(), size, i) != (format::is_inside(x, limits) ? inside : outside))
      return false;
  }
  return true;
}

Deviation compare_segment(const Spec& spec, std::uint64_t first, std::span<const std::byte> original,
                          std::span<const std::byte> decoded, bool checks_groups) {
  require(segment_fault(spec, first, original));
  require(span_fault(spec.type, decoded));
  if (original.size() != decoded.size()) require("the original and the decoded values differ in length");
  if (spec.encoding == Encoding::mask) return {.promise_kept = masks_match(spec, original, decoded)};
  if (spec.encoding == Encoding::exact || spec.encoding == Encoding::window_index) {
    return {.promise_kept = std::ranges::equal(original, decoded)};
  }

  Deviation deviation;
  const std::size_t size = size_of(spec.type);
  const std::size_t count = original.size() / size;
  for (std::size_t start = 0; start < count; start += tile_values) {
    const host::Tile tile{spec, host::simd_kernels(), first + start,
                          static_cast<std::uint32_t>(std::min(tile_values, count - start))};
    compare_lossy(tile, &original[start * size], &decoded[start * size], checks_groups, deviation);
  }
  return deviation;
}

}  // namespace

Deviation compare(const Spec& spec, std::uint64_t first, std::span<const std::byte> original,
                  std::span<const std::byte> decoded) {
  return compare_segment(spec, first, original, decoded, true);
}

double largest_error(const Spec& spec, std::uint64_t first, std::span<const std::byte> original,
                     std::span<const std::byte> decoded) {
  return compare_segment(spec, first, original, decoded, false).largest_error;
}

}  // namespace comet
