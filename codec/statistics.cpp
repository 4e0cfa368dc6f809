#include "codec/statistics.hpp"

#include <algorithm>

#include "codec/host/tile.hpp"
#include "codec/validate.hpp"

namespace comet {

Statistics& Statistics::operator+=(const Statistics& other) {
  count += other.count;
  non_zero += other.non_zero;
  non_finite += other.non_finite;
  sum += other.sum;
  sum_magnitudes += other.sum_magnitudes;
  sum_squares += other.sum_squares;
  largest_magnitude = std::max(largest_magnitude, other.largest_magnitude);
  return *this;
}

Magnitudes glimpse(DType type, std::span<const std::byte> values) {
  if (!is_float(type)) require("statistics need a floating-point type");
  require(span_fault(type, values));
  const std::size_t rows =
      std::min<std::size_t>(values.size() / size_of(type) / format::row_size, UINT32_MAX);
  const format::GlimpseSums sums =
      host::simd_kernels().glimpse(type, values.data(), static_cast<std::uint32_t>(rows));
  return {.typical = sums.typical(), .offset = sums.offset()};
}

Statistics measure(DType type, std::span<const std::byte> values) {
  Statistics all;
  measure_channels(type, 0, values, UINT64_MAX, {&all, 1});
  return all;
}

void measure_channels(DType type, std::uint64_t first, std::span<const std::byte> values, std::uint64_t inner,
                      std::span<Statistics> channels) {
  if (!is_float(type)) require("statistics need a floating-point type");
  if (inner == 0 || channels.empty()) require("statistics need a channel, of a positive inner size");
  require(span_fault(type, values));

  // Shorter runs do not repay the reduction of a vector.
  constexpr std::size_t least_vector_run = 16;
  const Spec spec{.type = type};
  const host::Kernels& kernels = host::simd_kernels();
  const std::size_t count = values.size() / size_of(type);
  std::size_t channel = first / inner % channels.size();
  std::uint64_t left = inner - first % inner;
  host::TileBytes whole;
  host::Floats buffer;
  for (std::size_t start = 0; start < count; start += tile_values) {
    const host::Tile tile{spec, kernels, 0, static_cast<std::uint32_t>(std::min(tile_values, count - start))};
    const float* next =
        host::as_floats(tile, host::padded(tile, &values[start * size_of(type)], whole), buffer);
    for (std::size_t rest = tile.count; rest > 0;) {
      const std::size_t run = std::min<std::uint64_t>(left, rest);
      if (run >= least_vector_run) {
        channels[channel] += kernels.measure(next, run);
      } else {
        for (const float x : std::span(next, run)) format::add_value(channels[channel], x);
      }
      next += run;
      rest -= run;
      left -= run;
      if (left > 0) continue;
      left = inner;
      if (++channel == channels.size()) channel = 0;
    }
  }
}

}  // namespace comet
