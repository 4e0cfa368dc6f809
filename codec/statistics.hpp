// The sums that policies sample from activations and gradients.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "codec/spec.hpp"

namespace comet {

/// Sums run over the finite values alone.
struct Statistics {
  std::uint64_t count = 0;
  std::uint64_t non_zero = 0;
  std::uint64_t non_finite = 0;
  double sum = 0;
  double sum_magnitudes = 0;
  double sum_squares = 0;
  double largest_magnitude = 0;

  Statistics& operator+=(const Statistics& other);
};

/// A tensor in three figures that cost next to nothing. Masks and non-finite values count as zero, and a
/// figure that is not known is 0.
struct Magnitudes {
  float largest = 0;
  float typical = 0;  ///< The geometric mean of the largest magnitudes of rows of 32 values.
  float offset =
      0;  ///< Those magnitudes over their rows' ranges: 0.56 for normal values with a mean of zero.
};

/// All but `largest`, from at most 64 rows: the same ones in any tensor of that length.
Magnitudes glimpse(DType type, std::span<const std::byte> values);

/// `type` is a floating-point type.
Statistics measure(DType type, std::span<const std::byte> values);

/// Adds value `i` of a tensor to `channels[(i / inner) % channels.size()]`. `values` starts at value `first`.
void measure_channels(DType type, std::uint64_t first, std::span<const std::byte> values, std::uint64_t inner,
                      std::span<Statistics> channels);

}  // namespace comet
