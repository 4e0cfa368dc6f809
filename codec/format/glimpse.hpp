// The arithmetic of `comet::glimpse`, which the host and a GPU share.
#pragma once

#include <cstdint>

#include "codec/format/dither.hpp"

namespace comet::format {

inline constexpr std::uint32_t most_glimpsed_rows = 64;

/// How many of a tensor's whole rows are read: an eighth at most, unless that would be none.
LIBCOMET_INLINE std::uint32_t glimpsed_rows(std::uint32_t rows) {
  return lesser(greater(rows / 8, lesser(rows, 1U)), most_glimpsed_rows);
}

/// One row of each stretch, at a different spot, or all might fall on the same channel.
LIBCOMET_INLINE std::uint32_t glimpsed_row(std::uint32_t index, std::uint32_t stretch) {
  return index * stretch + static_cast<std::uint32_t>(std::uint64_t{mix32(index + 1)} * stretch >> 32);
}

/// Over the rows that are not all zeros. A row's peak is its largest magnitude.
struct GlimpseSums {
  std::uint32_t rows = 0;
  std::uint32_t peak_logarithms = 0;  ///< A float's bits rise as its logarithm does.
  float peaks = 0, ranges = 0;

  LIBCOMET_INLINE void add_row(float low, float high) {
    const float peak = greater(magnitude(low), magnitude(high));
    rows += is_zero(peak) ? 0 : 1;
    peak_logarithms += to_bits(peak) / most_glimpsed_rows;
    peaks += peak;
    ranges += high - low;
  }

  [[nodiscard]] LIBCOMET_INLINE float typical() const {
    return from_bits(peak_logarithms / greater(rows, 1U) * most_glimpsed_rows);
  }
  /// Zero where every row is constant, as nothing is known then.
  [[nodiscard]] LIBCOMET_INLINE float offset() const { return ranges > 0 ? peaks / ranges : 0; }
};

}  // namespace comet::format
