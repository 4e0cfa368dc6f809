// The fixed-rate quantiser of `bounded`: a group's header, and one value's code.
//
// A value is first rounded to a 16-bit level, which counts units up from the low end of its range. The dither
// is added to that, and the top bits are the code. The decoder takes the dither off again.
//
// The lowest codes are reserved, where a range needs them: one for zero, then one for each escape.
#pragma once

#include <array>
#include <cstdint>

#include "codec/format/selection.hpp"
#include "codec/format/strips.hpp"

namespace comet::format {

inline constexpr std::uint32_t group_rows = group_size / row_size;
inline constexpr float infinity = __builtin_inff();
/// The lowest bfloat16. A range starts no lower.
inline constexpr float lowest_low = -0x1.FEp127F;

/// Half of it is still a normal number, so blocks of zeros meet no denormal, which would be slow on a CPU.
inline constexpr float least_unit = 0x1p-124F;

/// What a tensor's groups share. `make_group_coder` works it out on the host.
struct GroupCoder {
  std::uint32_t codes;
  std::uint32_t step;  ///< Levels from one code to the next.
  bool keep_positive;
  /// A range with no negative value is rounded stochastically if it starts under this many units.
  float stochastic_below;
  float least_positive, largest, huge;  ///< Of the type.
  /// By the number of codes that are set aside: the unit, over half of a range's length. 0 if one code is
  /// left.
  std::array<float, 6> unit_scales;
};

// A group's header is two words. Ordinarily they are the range words of its two blocks. If the first has
// `special_flag`, its range serves the whole group, and the second word is the escape: a float32 that is kept
// exactly. A NaN there stands for the first one, two or three of NaN, +inf and -inf, as its lowest bits say.
//
// A range word holds, from the top: the low end as a bfloat16; the unit, with 8 bits of exponent and 6 of
// mantissa; and these two flags.
inline constexpr std::uint32_t special_flag = 2;
inline constexpr std::uint32_t zero_flag = 1;
inline constexpr std::uint32_t unit_shift = 15;
inline constexpr std::uint32_t nan_escapes = 0x7FFF'FFF0;

struct GroupHeader {
  std::uint32_t first, second;
};

/// What a look at some values finds. Escapes are left out.
struct Extent {
  float low = infinity;    ///< The least that is not zero.
  float high = -infinity;  ///< The greatest, which may be zero.
  bool has_zero = false;
};

LIBCOMET_INLINE Extent merged(const Extent& a, const Extent& b) {
  return {lesser(a.low, b.low), greater(a.high, b.high), a.has_zero || b.has_zero};
}
LIBCOMET_INLINE float peak_of(const Extent& extent) { return greater(extent.high, -extent.low); }

/// `low` is at most `high`, and no lower than `lowest_low`. `unit_scale` is not zero.
LIBCOMET_INLINE std::uint32_t pack_range(float low, float high, bool has_zero, float unit_scale) {
  const std::uint32_t low_bits = (to_bits(low) + (spread_sign(to_bits(low)) & 0xFFFF)) & 0xFFFF'0000;
  const float start = from_bits(low_bits);
  // Halves cannot overflow. The least unit keeps zero within 2^21 levels, where a float counts them exactly.
  const float unit =
      greater(fmaf(high, 0.5F, start * -0.5F) * unit_scale, greater(magnitude(start) * 0x1p-21F, least_unit));
  return low_bits | ((to_bits(unit) + 0x1'FFFF) >> unit_shift & 0xFFFC) | (has_zero ? zero_flag : 0);
}

/// With `keep_positive`, the step that holds zero is cut in two, and so takes one more code.
LIBCOMET_INLINE bool splits_at_zero(const GroupCoder& coder, float low) {
  return coder.keep_positive && low < 0;
}

LIBCOMET_INLINE std::uint32_t codes_set_aside(const GroupCoder& coder, const Extent& extent) {
  return (extent.has_zero ? 1 : 0) + (splits_at_zero(coder, extent.low) ? 1 : 0);
}

/// With a single code left for the range, its unit is 0, and its values decode as its low end.
LIBCOMET_INLINE std::uint32_t range_word(const GroupCoder& coder, const Extent& extent,
                                         std::uint32_t escapes) {
  const float low = extent.low > extent.high ? 0 : greater(extent.low, lowest_low);
  const float scale = coder.unit_scales[codes_set_aside(coder, extent) + escapes];
  const std::uint32_t word = pack_range(low, greater(extent.high, low), extent.has_zero, scale);
  return scale == 0 ? word & ~0xFFFCU : word;
}

LIBCOMET_INLINE float low_of(std::uint32_t word) { return from_bits(word & 0xFFFF'0000); }
LIBCOMET_INLINE float unit_of(std::uint32_t word) { return from_bits((word & 0xFFFC) << unit_shift); }

/// How far a row's largest magnitude must exceed the other rows' before it is tried as an outlier.
inline constexpr float outlier_ratio = 3;

/// Whether a group of finite values may be better off with an escape: it has a mask such as -1e9, an outlier,
/// or just one value beside zeros. `runner_up` is the second largest of its rows' peaks.
LIBCOMET_INLINE bool may_need_escape(const GroupCoder& coder, const Extent& whole, float runner_up) {
  const float peak = peak_of(whole);
  const bool one_value = (whole.low == whole.high) | ((whole.low < 0) & (whole.high == 0));
  return (peak >= coder.huge) | (peak > outlier_ratio * runner_up) | one_value;
}

/// The second largest of four numbers.
LIBCOMET_INLINE float runner_up_of(float a, float b, float c, float d) {
  return greater(lesser(greater(a, b), greater(c, d)), greater(lesser(a, b), lesser(c, d)));
}

/// The value to try as the escape.
LIBCOMET_INLINE float outlier_of(const Extent& whole) {
  return whole.high >= -whole.low ? whole.high : whole.low;
}

/// How much coarser a block's steps may become for the sake of an outlier in the other block of its group.
inline constexpr float most_coarsening = 4;

/// `ordinary`, or the header that keeps `outlier` exactly if that gives the `rest` finer steps. The blocks
/// then share a range, which must not cost a small token its precision beside a huge one.
LIBCOMET_INLINE GroupHeader with_outlier(const GroupCoder& coder, const GroupHeader& ordinary, float outlier,
                                         const Extent& rest) {
  const std::uint32_t word = range_word(coder, rest, 1);
  const float unit = unit_of(word);
  const float finest = lesser(unit_of(ordinary.first), unit_of(ordinary.second));
  const bool finer = (unit > 0) & (2 * unit < unit_of(ordinary.first) + unit_of(ordinary.second));
  // A block of zeros has the least unit, and is exact in any range.
  const bool fair =
      (unit <= most_coarsening * finest) | (finest == least_unit) | (magnitude(outlier) >= coder.huge);
  return (finer && fair) || rest.low > rest.high ? GroupHeader{word | special_flag, to_bits(outlier)}
                                                 : ordinary;
}

/// One bit each for NaN, +inf and -inf; 0 for a finite value.
LIBCOMET_INLINE std::uint32_t non_finite_kind(float x) {
  return (is_nan(x) ? 1 : 0) | (x == infinity ? 2 : 0) | (x == -infinity ? 4 : 0);
}

/// For a group with non-finite values of these `kinds`. Two bits may leave too few codes for all of them, and
/// then infinities become NaN.
LIBCOMET_INLINE GroupHeader with_non_finite(const GroupCoder& coder, std::uint32_t kinds,
                                            const Extent& rest) {
  const bool one_infinity = kinds == 2 || kinds == 4;
  const std::uint32_t escapes =
      one_infinity ? 1 : lesser(width_of(kinds), coder.codes - 1 - codes_set_aside(coder, rest));
  return {range_word(coder, rest, escapes) | special_flag,
          one_infinity ? to_bits(with_sign(infinity, kinds / 4)) : nan_escapes | escapes};
}

/// A block's share of its group's header, unpacked.
struct Range {
  float low, unit;
  std::uint32_t zeros;    ///< 1 if code 0 stands for zero.
  std::uint32_t escapes;  ///< The codes after that.
  std::uint32_t escape;
};

LIBCOMET_INLINE Range ordinary_range(std::uint32_t word) {
  return {low_of(word), unit_of(word), word & zero_flag, 0, 0};
}

/// `block` is 0 or 1.
LIBCOMET_INLINE Range range_of(const GroupHeader& header, std::uint32_t block) {
  const bool special = (header.first & special_flag) != 0;
  Range range = ordinary_range(special || block == 0 ? header.first : header.second);
  range.escape = special ? header.second : 0;
  range.escapes = is_nan(from_bits(range.escape)) ? range.escape & 3 : (special ? 1 : 0);
  return range;
}

/// Turns values into levels. A level comes in the low bits of a float, above which stand those of `rounder`.
struct Leveller {
  float inverse, offset;

  [[nodiscard]] LIBCOMET_INLINE std::uint32_t lifted_level(float x) const {
    return to_bits(fmaf(x, inverse, offset));
  }
};

LIBCOMET_INLINE Leveller make_leveller(float low, float inverse) {
  return {inverse, fmaf(-low, inverse, rounder)};
}
LIBCOMET_INLINE Leveller leveller_of(const Range& range) {
  return make_leveller(range.low, range.unit == 0 ? 0 : 1 / range.unit);
}

/// The backends' short cuts add the reserved codes to the offset. An even number of levels changes no
/// rounding.
LIBCOMET_INLINE Leveller skipping_leveller(const Range& range, std::uint32_t step) {
  const Leveller plain = make_leveller(range.low, 1 / range.unit);
  return {plain.inverse, from_bits(to_bits(plain.offset) + (range.zeros + range.escapes) * step)};
}

/// The code is in the top bits of the 16-bit result.
LIBCOMET_INLINE std::uint32_t quantise(const GroupCoder& coder, const Range& range, const Leveller& leveller,
                                       std::uint32_t random, float x) {
  const std::uint32_t level = leveller.lifted_level(greater(x, lowest_low)) - to_bits(rounder);
  const float split_at = splits_at_zero(coder, range.low) ? 0 : infinity;
  const std::uint32_t skipped = range.zeros + range.escapes + (x > split_at ? 1 : 0);
  const std::uint32_t regular = level + skipped * coder.step + (random & (coder.step - 1));

  const std::uint32_t infinity_index = magnitude_bits(x) == exponent_bits ? 1 + (to_bits(x) >> 31) : 0;
  const std::uint32_t escaped =
      (range.zeros + (infinity_index < range.escapes ? infinity_index : 0)) * coder.step;
  const std::uint32_t symbol = to_bits(x) == range.escape || !is_finite(x) ? escaped : regular;
  return is_zero(x) ? 0 : symbol;
}

/// Turns levels into values.
struct Restorer {
  std::uint32_t dither_mask;  ///< The bits of the dither that are taken off again.
  std::uint32_t first_level;  ///< Where the low end lies, once they are.
  float unit, origin;
  float least;  ///< That a value decodes to.
};

/// What a value that must not reach zero decodes to at least.
LIBCOMET_INLINE float least_magnitude(const GroupCoder& coder, const Range& range) {
  return greater(range.unit, coder.least_positive);
}

/// Taking the dither off can carry a small positive value below zero. With `keep_positive` it is then lifted,
/// at the price of a small bias. Otherwise the dither is left on, which is stochastic rounding: unbiased, at
/// twice the variance.
LIBCOMET_INLINE Restorer restorer_of(const GroupCoder& coder, const Range& range) {
  const bool positive = range.low >= 0;
  const std::uint32_t mask = positive && range.low < range.unit * coder.stochastic_below ? 0 : coder.step - 1;
  // The dither's mean is half a level less than a whole number.
  return {mask, (range.zeros + range.escapes) * coder.step + (mask + 1) / 2, range.unit,
          fmaf(range.unit, mask == 0 ? 0.0F : 0.5F, range.low),
          positive ? least_magnitude(coder, range) : -coder.largest};
}

/// False only if every code decodes well short of the type's largest value.
LIBCOMET_INLINE bool may_overflow(const GroupCoder& coder, const Range& range) {
  return !(fmaf(range.unit, 0x1p17F, magnitude(range.low)) < coder.largest);
}

/// Keeps the values of a range that splits at zero on their own sides of it. Otherwise all count as below.
struct Split {
  std::int32_t last_below;  ///< The highest level that a negative value can come back at.
  float most_below, least_above;
};

LIBCOMET_INLINE Split split_of(const GroupCoder& coder, const Range& range) {
  if (!splits_at_zero(coder, range.low)) return {INT32_MAX, coder.largest, 0};
  const std::uint32_t zero_level = to_bits(leveller_of(range).offset) - to_bits(rounder);
  const float least = least_magnitude(coder, range);
  return {static_cast<std::int32_t>(zero_level + (coder.step - 1) / 2), -least, least};
}

/// `symbol` has zeros below its code.
LIBCOMET_INLINE float dequantise(const GroupCoder& coder, const Range& range, const Restorer& restorer,
                                 const Split& split, std::uint32_t random, std::uint32_t symbol) {
  const auto level =
      static_cast<std::int32_t>((symbol | (~random & restorer.dither_mask)) - restorer.first_level);
  const bool above = level > split.last_below;
  const float x = fmaf(static_cast<float>(level - static_cast<std::int32_t>(above ? coder.step : 0)),
                       restorer.unit, restorer.origin);
  const float regular = lesser(greater(x, above ? split.least_above : restorer.least),
                               above ? coder.largest : split.most_below);

  const std::uint32_t past_zeros = symbol - range.zeros * coder.step;
  const float escaped =
      past_zeros == 0 ? from_bits(range.escape) : (past_zeros == coder.step ? infinity : -infinity);
  const float value = past_zeros < range.escapes * coder.step ? escaped : regular;
  return symbol < range.zeros * coder.step ? 0 : value;
}

}  // namespace comet::format
