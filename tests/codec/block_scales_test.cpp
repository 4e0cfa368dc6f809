// What tokens of very different sizes cost each other. bounded_test.cpp checks the promise for each value.
#include <gtest/gtest.h>

#include <cmath>
#include <vector>

#include "codec/widths.hpp"
#include "tests/codec/samples.hpp"

namespace comet::test {
namespace {

constexpr std::size_t tokens = 256;
constexpr Spec by_block{.encoding = Encoding::bounded,
                        .type = DType::float32,
                        .bound_kind = BoundKind::by_block,
                        .bound = 0.16F,
                        .seed = 7};
/// Of uniform errors within the bound, on values whose RMS is 1.
const double nominal_error = by_block.bound / std::sqrt(3.0);

/// Normal values, with every sixteenth token multiplied by `factor`.
std::vector<float> with_odd_tokens(std::size_t width, float factor) {
  std::vector<float> values = normal(tokens * width, 1);
  for (std::size_t i = 0; i < values.size(); ++i) values[i] *= i / width % 16 == 5 ? factor : 1;
  return values;
}

/// The largest RMS error of a token, over that token's own RMS.
double worst_token_error(const Spec& spec, const std::vector<float>& values) {
  const std::vector<float> restored = round_trip(spec, values);
  const std::size_t width = values.size() / tokens;
  double worst = 0;
  for (std::size_t start = 0; start < values.size(); start += width) {
    double errors = 0;
    double squares = 0;
    for (std::size_t i = start; i < start + width; ++i) {
      errors += std::pow(double{restored[i]} - values[i], 2);
      squares += std::pow(double{values[i]}, 2);
    }
    worst = std::max(worst, std::sqrt(errors / squares));
  }
  return worst;
}

double rms_error(const Spec& spec, const std::vector<float>& values) {
  const std::vector<float> restored = round_trip(spec, values);
  double errors = 0;
  for (std::size_t i = 0; i < values.size(); ++i) errors += std::pow(double{restored[i]} - values[i], 2);
  return std::sqrt(errors / static_cast<double>(values.size()));
}

TEST(BlockScales, NormalValuesGetTheErrorAndTheSizeOfABoundByTile) {
  Spec by_tile = by_block;
  by_tile.bound_kind = BoundKind::relative;
  const std::vector<float> values = normal(16 * tile_values, 2);
  EXPECT_NEAR(rms_error(by_block, values) / nominal_error, 1, 0.06);
  EXPECT_NEAR(bits_per_value(by_block, bytes_of(values)), bits_per_value(by_tile, bytes_of(values)), 0.08);
}

TEST(BlockScales, EveryTokenKeepsItsPrecisionBesideFarLargerOnesWhateverTheWidth) {
  for (const std::size_t width : {24, 64, 96, 200, 576}) {
    for (const float factor : {1e-4F, 1e3F}) {
      EXPECT_LT(worst_token_error(by_block, with_odd_tokens(width, factor)), 4 * nominal_error)
          << width << ", " << factor;
    }
  }
}

TEST(BlockScales, HugeTokensCostTheOthersFewBits) {
  const double usual = bits_per_value(by_block, bytes_of(with_odd_tokens(256, 1)));
  EXPECT_LT(bits_per_value(by_block, bytes_of(with_odd_tokens(256, 1e3F))), usual + 0.25);
}

TEST(BlockScales, AHugeChannelLeavesTheErrorAsItWas) {
  std::vector<float> values = normal(tokens * 768, 3);
  for (std::size_t i = 447; i < values.size(); i += 768) values[i] = 300;
  EXPECT_LT(rms_error(by_block, values), 1.25 * nominal_error);
}

TEST(BlockScales, AnOffsetCostsNoBitsAtTheSameError) {
  Spec finer = by_block;
  finer.bound /= 1.25F * 10;
  const std::vector<float> values = normal(16 * tile_values, 4, 10);
  EXPECT_NEAR(rms_error(finer, values) / nominal_error, 1, 0.06);
  EXPECT_LT(bits_per_value(finer, bytes_of(values)),
            bits_per_value(by_block, bytes_of(normal(16 * tile_values, 4))) + 0.1);
}

TEST(BlockScales, AtAFixedRateATokenKeepsItsPrecisionBesideAHugeOneWithAnOutlier) {
  constexpr std::size_t width = 576;  // So that tokens share groups.
  std::vector<float> values = with_odd_tokens(width, 1e3F);
  for (std::size_t token = 5; token < tokens; token += 16) values[token * width + 3] = 3e4F;
  EXPECT_LT(worst_token_error(at_fixed_rate(by_block), values), 2 * nominal_error);
}

}  // namespace
}  // namespace comet::test
