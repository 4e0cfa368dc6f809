// What to store of a tensor, and how. A Spec is all that a decoder needs beside the stored bytes.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>

namespace comet {

/// Types that the codec does not interpret are named by their width alone, and are kept exactly.
enum class DType : std::uint8_t { float32, bfloat16, float16, bits8, bits16, bits32, bits64 };

constexpr std::size_t size_of(DType type) {
  if (type == DType::bits8) return 1;
  if (type == DType::bits64) return 8;
  return type == DType::float32 || type == DType::bits32 ? 4 : 2;
}

constexpr bool is_float(DType type) { return type <= DType::float16; }

inline constexpr std::size_t tile_values = 4096;

/// Keeps a segment's offsets within 32 bits, whatever the type.
inline constexpr std::size_t max_segment_values = std::size_t{1} << 26;

enum class Encoding : std::uint8_t {
  exact,         ///< Every bit comes back. Constant, two-valued and sparse tiles shrink.
  mask,          ///< One bit a value: whether it lies inside `Spec::interval`.
  window_index,  ///< 64-bit max-pool indices, as positions in their window. Exact.
  bounded,       ///< |x - decoded| <= bound for every value.
  pointwise,     ///< |x - decoded| <= bound * |x| for every value.
  autoquant,     ///< AC-GC's fixed point: as many bits as the bound and the largest magnitude call for.
  autoquantz,    ///< The same values, behind a bitmap of the non-zero ones.
  minifloat,     ///< Gist's narrow floats, behind a bitmap of the non-zero ones where that is smaller.
};

enum class BoundKind : std::uint8_t {
  absolute,
  relative,  ///< A multiple of the RMS of the value's tile.
  /// A multiple of a scale for each block of 64 values, which is the RMS of normal values, and which outliers
  /// hardly move. See codec/format/block_scales.hpp. For `bounded` alone, without `lorenzo` or channels.
  by_block,
};

/// A value is outside when `x <= low || x >= high`, so NaN is inside. A NaN limit excludes nothing.
/// It decodes as `inside` or `outside`, which the tensor's type must be able to hold.
/// A fixed-rate mask of `DType::bits8` has no use for one: it turns every non-zero byte into 1.
struct Interval {
  float low = 0;
  float high = std::numeric_limits<float>::quiet_NaN();
  float inside = 1;
  float outside = 0;

  bool operator==(const Interval&) const = default;
};

/// A two-dimensional pooling; each pair is {rows, columns}. An index counts `row * input_width + column`.
struct Window {
  std::uint32_t input_width = 0;
  /// Consecutive indices that share one output position: 1, or the channels of a channels-last tensor.
  std::uint32_t inner = 1;
  std::array<std::uint32_t, 2> output{}, kernel{}, stride{}, padding{}, dilation{};

  bool operator==(const Window&) const = default;
};

/// Sign, exponent and mantissa bits: 1/5/10, 1/5/4 and 1/4/3.
enum class Minifloat : std::uint8_t { fp16, fp10, fp8 };

/// Absolute bounds by channel: value `i` of the tensor takes `bounds[(i / inner) % bounds.size()]`.
/// The decoder needs the very same bounds, so whoever keeps the Spec keeps them alive.
struct Channels {
  std::span<const float> bounds;
  std::uint64_t inner = 1;
};

struct Spec {
  Encoding encoding = Encoding::exact;
  DType type = DType::bits8;
  BoundKind bound_kind = BoundKind::relative;
  /// Lossy encodings: `x > 0` holds of a decoded value just where it held of the original.
  bool keep_positive = false;
  float bound = 0;
  std::uint64_t seed = 0;  ///< Of the dither.
  Interval interval;
  Window window;
  /// bounded: round to the nearest step with no dither, and predict each value from those before it.
  bool lorenzo = false;
  std::uint32_t row_length = 0;  ///< lorenzo: also predict from the row above. 0 for one dimension.
  /// bounded (without lorenzo) and autoquant: unless empty, replaces `bound` and `bound_kind`.
  Channels channels;
  Minifloat minifloat = Minifloat::fp16;
  /// Unless 0, the format has a fixed rate: this many bits a value, and a size that is known beforehand.
  /// For `bounded` (whose error then follows from the width, not from `bound`), `pointwise`, `mask` and
  /// `window_index`. codec/widths.hpp says which widths are valid.
  std::uint8_t width = 0;
};

}  // namespace comet
