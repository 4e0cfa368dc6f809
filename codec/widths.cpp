#include "codec/widths.hpp"

#include <bit>
#include <cmath>

#include "codec/format/short_floats.hpp"

namespace comet {
namespace {

constexpr std::uint8_t least_bounded_width = 2;
/// A block of 64 normal values spans about 4.8 deviations, and a bound is half a step.
constexpr float half_span = 2.4F;
/// Lets a bound that came from `bound_of_width` find its width again, after some arithmetic.
constexpr float slack = 1.01F;

std::uint8_t pointwise_width(const Spec& spec) {
  const auto before_mantissa = static_cast<int>(1 + format::short_exponent_width(spec.type));
  const auto whole = static_cast<int>(8 * size_of(spec.type));
  int width = before_mantissa + 1;
  while (width < whole && !(std::ldexp(1.0F, before_mantissa - width) <= spec.bound)) ++width;
  return static_cast<std::uint8_t>(width);
}

}  // namespace

std::uint8_t least_width(const Spec& spec) {
  switch (spec.encoding) {
    case Encoding::bounded:
      return spec.lorenzo || !spec.channels.bounds.empty() ? 0 : least_bounded_width;
    case Encoding::pointwise:
      return pointwise_width(spec);
    case Encoding::mask:
      return 1;
    case Encoding::window_index:
      // The places, and one more code.
      return static_cast<std::uint8_t>(
          std::bit_width(std::uint64_t{spec.window.kernel[0]} * spec.window.kernel[1]));
    default:
      return 0;
  }
}

std::uint8_t most_width(const Spec& spec) {
  if (spec.encoding == Encoding::pointwise) return static_cast<std::uint8_t>(8 * size_of(spec.type));
  const std::uint8_t least = least_width(spec);
  return spec.encoding == Encoding::bounded && least != 0 ? format::symbol_bits : least;
}

float bound_of_width(int width) { return half_span / (std::ldexp(1.0F, width) - 1); }

Spec at_fixed_rate(Spec spec) {
  const bool bounded = spec.encoding == Encoding::bounded;
  spec.width = bounded && spec.bound_kind == BoundKind::absolute ? 0 : least_width(spec);
  if (bounded && spec.width != 0) {
    while (spec.width < most_width(spec) && bound_of_width(spec.width) > spec.bound * slack) ++spec.width;
  }
  return spec;
}

}  // namespace comet
