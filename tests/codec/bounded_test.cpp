// The error-bounded encodings, checked in double precision and without the codec's own `compare`.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <numeric>

#include "tests/codec/samples.hpp"
#include "tests/codec/targets.hpp"

namespace comet::test {
namespace {

constexpr std::size_t many = 64 * tile_values;

Spec relative(float bound, DType type = DType::float32) {
  return {.encoding = Encoding::bounded, .type = type, .bound = bound, .seed = 7};
}

Spec absolute(float bound, bool keep_positive = false) {
  Spec spec = relative(bound);
  spec.bound_kind = BoundKind::absolute;
  spec.keep_positive = keep_positive;
  return spec;
}

/// Of the data: masks and non-finite values count as zero.
double rms(std::span<const float> values, DType type) {
  double squares = 0;
  for (const double x : values)
    squares += std::fabs(x) < (type == DType::float16 ? 0x1p15 : 0x1p29) ? x * x : 0;
  return std::sqrt(squares / static_cast<double>(values.size()));
}

/// Of a run of eight values, with the same ones left out.
double mean_magnitude(std::span<const float> values, DType type) {
  double sum = 0;
  for (const double x : values)
    sum += std::fabs(x) < (type == DType::float16 ? 0x1p15 : 0x1p29) ? std::fabs(x) : 0;
  return sum / 8;
}

std::vector<double> errors(const Spec& spec, const std::vector<float>& values, std::uint64_t first = 0) {
  const std::vector<float> restored = round_trip(spec, values, first);
  std::vector<double> result(values.size());
  for (std::size_t i = 0; i < values.size(); ++i) result[i] = double{restored[i]} - values[i];
  return result;
}

double mean(std::span<const double> values) {
  return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

double correlation(std::span<const double> a, std::span<const double> b) {
  const std::size_t count = std::min(a.size(), b.size());
  const auto dot = [count](auto x, auto y) {
    return std::inner_product(x.data(), x.data() + count, y.data(), 0.0);
  };
  return dot(a, b) / std::sqrt(dot(a, a) * dot(b, b));
}

/// The zeroth-order entropy of the values on a dithered grid, with exact zeros as a symbol of their own.
double entropy(const std::vector<float>& values, double step) {
  Random random(5);
  std::uniform_real_distribution<double> dither;
  std::map<double, double> counts;
  for (const float x : values) counts[x == 0 ? 0.5 : std::floor(x / step + dither(random))] += 1;
  const auto total = static_cast<double>(values.size());
  double bits = 0;
  for (const auto& [point, count] : counts) bits -= count / total * std::log2(count / total);
  return bits;
}

void expect_within_bounds(const Sample& sample) {
  const auto& [name, spec, first, values] = sample;
  const std::vector<float> before = unpack(spec.type, values);
  const Bytes bytes = decoded(spec, encoded(spec, values, first), values.size(), first);
  const std::vector<float> after = unpack(spec.type, bytes);
  const auto& [bounds, inner] = spec.channels;
  const std::size_t size = size_of(spec.type);
  double scale = 1;
  for (std::size_t i = 0; i < before.size(); ++i) {
    const double x = before[i];
    if (spec.encoding == Encoding::pointwise) {
      scale = std::fabs(x);
    } else if (spec.bound_kind == BoundKind::by_block && i % 8 == 0) {
      scale = 5 * mean_magnitude(std::span(before).subspan(i, std::min<std::size_t>(8, before.size() - i)),
                                 spec.type);
    } else if (spec.bound_kind == BoundKind::relative && i % tile_values == 0) {
      scale = rms(std::span(before).subspan(i, std::min(tile_values, before.size() - i)), spec.type);
    }
    const double bound = bounds.empty() ? spec.bound * scale : bounds[(first + i) / inner % bounds.size()];
    const bool kept = std::isfinite(x) ? std::fabs(after[i] - x) <= (x == 0 ? 0 : bound)
                                       : std::memcmp(&values[i * size], &bytes[i * size], size) == 0;
    if (!kept || (spec.keep_positive && (x > 0) != (after[i] > 0))) {
      FAIL() << name << ": value " << i << " went from " << x << " to " << after[i] << ", bound " << bound;
    }
  }
}

TEST(Bounded, EveryValueIsWithinItsBoundAndZerosSignsAndNonFiniteValuesSurvive) {
  on_every_target([] {
    for (const Sample& sample : samples()) {
      const Encoding encoding = sample.spec.encoding;
      if (encoding == Encoding::bounded || encoding == Encoding::pointwise) expect_within_bounds(sample);
    }
  });
}

/// The reference checks every value and guesses nothing; the SIMD kernels take short cuts.
void expect_reference_bytes(const Spec& spec, std::span<const float> values) {
  const Bytes bytes = pack(spec.type, values);
  const Bytes stored = encoded(spec, bytes, 0, Backend::scalar);
  const Bytes restored = decoded(spec, stored, bytes.size(), 0, Backend::scalar);
  on_every_target([&] {
    EXPECT_TRUE(encoded(spec, bytes) == stored);
    EXPECT_TRUE(decoded(spec, stored, bytes.size()) == restored);
  });
}

TEST(Bounded, SimdSkipsItsCheckOnlyWhereNoValueFailsIt) {
  Spec spec{.encoding = Encoding::bounded, .type = DType::float32, .bound_kind = BoundKind::absolute};
  for (const float steps : {500.0F, 1015.0F, 4000.0F, 15000.0F}) {
    for (const bool keep_positive : {false, true}) {
      SCOPED_TRACE(steps);
      spec.keep_positive = keep_positive;
      spec.bound = 0.37F + 0.01F * static_cast<float>(++spec.seed);
      expect_reference_bytes(spec, normal(64 * tile_values, spec.seed, 2 * spec.bound * steps));
    }
  }
}

TEST(Bounded, OneOddValueCountsWhereverItLiesInATile) {
  constexpr float infinity = std::numeric_limits<float>::infinity();
  Random random(3);
  for (const float odd : {0.0F, -0.0F, -1.0F, 1e-20F, -1e-40F, 60.0F, -1e9F, infinity, std::nanf("")}) {
    // At this scale the square of a negligible value would show in the sum.
    for (const float scale : {1.0F, 1e-17F}) {
      for (std::vector<float> values : {normal(8 * tile_values, 1, 9), rectified(8 * tile_values, 2)}) {
        SCOPED_TRACE(odd);
        for (float& x : values) x *= scale;
        for (std::size_t at = 0; at < values.size(); at += tile_values)
          values[at + random() % tile_values] = odd;
        for (const bool keep_positive : {false, true}) {
          expect_reference_bytes({.encoding = Encoding::bounded,
                                  .type = DType::float32,
                                  .keep_positive = keep_positive,
                                  .bound = 0.25F},
                                 values);
        }
      }
    }
  }
}

TEST(Bounded, ErrorIsUniformOverTheWholeBound) {
  const std::vector<double> error = errors(absolute(0.5F), normal(many, 1));
  std::array<double, 10> shares{};
  for (const double e : error) shares.at(static_cast<std::size_t>((e + 0.5) * 10)) += 1.0 / many;
  for (const double share : shares) EXPECT_NEAR(share, 0.1, 0.004);
}

TEST(Bounded, ErrorHasZeroMeanForEachValue) {
  on_every_target([] {
    for (const bool keep_positive : {false, true}) {
      // With signs to keep, only values past the bound are promised a zero mean.
      const std::vector<float> levels{keep_positive ? 0.55F : 0.02F, 0.75F, 1, 1.31F, 2.5F, -0.6F, -3.2F, 0};
      std::vector<float> values(many);
      for (std::size_t i = 0; i < many; ++i) values[i] = levels[i % levels.size()];
      const std::vector<double> error = errors(absolute(0.5F, keep_positive), values);
      std::vector<double> sums(levels.size());
      for (std::size_t i = 0; i < many; ++i) sums[i % levels.size()] += error[i];
      for (const double sum : sums) EXPECT_NEAR(sum / many * static_cast<double>(levels.size()), 0, 0.006);
    }
  });
}

TEST(Bounded, KeepingPositivesBiasesByUnderThreePercentOfAStep) {
  on_every_target([] {
    const std::vector<float> values = rectified(many, 2);
    for (const float step : {0.2F, 0.7F, 1.4F, 3.0F}) {
      EXPECT_LT(std::fabs(mean(errors(absolute(step / 2, true), values))), 0.03 * step) << step;
    }
  });
}

TEST(Bounded, ErrorsAreUncorrelatedBetweenValuesTilesAndSeeds) {
  // Nearly equal values leave the dither as the only source of differences.
  const std::vector<float> values = normal(many, 3, 0.3F, 1e-4F);
  Spec spec = absolute(0.5F);
  const std::vector<double> error = errors(spec, values);
  const double limit = 4.5 / std::sqrt(many);
  for (const std::size_t lag : {1, 2, 3, 4, 7, 8, 16, 31, 32, 33, 64, 128, 1024, 4096, 8192}) {
    EXPECT_NEAR(correlation(error, std::span(error).subspan(lag)), 0, limit) << lag;
  }
  EXPECT_NEAR(correlation(error, errors(spec, values, std::uint64_t{1} << 32)), 0, limit);
  spec.seed += 1;
  const std::vector<double> other = errors(spec, values);
  EXPECT_NEAR(correlation(error, other), 0, limit);
  EXPECT_NEAR(correlation(std::span(error).subspan(tile_values), other), 0, limit);
}

TEST(Bounded, SizeIsCloseToTheEntropy) {
  for (const float step : {0.01F, 0.1F, 0.25F, 0.35F, 0.5F, 0.7F, 1.0F, 1.4F, 2.0F}) {
    const auto excess = [step](const std::vector<float>& values, bool keep_positive) {
      const auto width = static_cast<float>(step * rms(values, DType::float32));
      return bits_per_value(absolute(width / 2, keep_positive), bytes_of(values)) / entropy(values, width);
    };
    EXPECT_LT(excess(normal(many / 4, 4), false), 1.09) << step;
    EXPECT_LT(excess(rectified(many / 4, 4), true), 1.07) << step;
    EXPECT_LT(excess(rectified(many / 4, 4, -1), true), 1.11) << step;
  }
}

TEST(Bounded, ChannelMeansCostLittle) {
  std::vector<float> values = normal(many, 5);
  const double plain = bits_per_value(absolute(0.5F), bytes_of(values));
  const std::vector<float> means = normal(many / 784 + 1, 6, 1, 2);
  for (std::size_t i = 0; i < many; ++i) values[i] += means[i / 784];
  EXPECT_LT(bits_per_value(absolute(0.5F), bytes_of(values)), plain + 0.25);
}

TEST(Bounded, RoundingToSixteenBitsCostsUnderOneBit) {
  const std::vector<float> values = normal(many / 4, 7);
  for (const float bound : {0.005F, 0.012F, 0.03F, 0.1F, 0.25F}) {
    const double wide = bits_per_value(relative(bound), bytes_of(values));
    for (const DType type : {DType::bfloat16, DType::float16}) {
      EXPECT_LT(bits_per_value(relative(bound, type), pack(type, values)), wide + (bound < 0.1F ? 1 : 0.2));
    }
  }
}

TEST(Bounded, HugeMasksNeitherLoosenTheBoundNorCostMuch) {
  for (const float lowest : {std::numeric_limits<float>::lowest(), -1e9F}) {
    std::vector<float> values = normal(many / 4, 8);
    for (std::size_t i = 0; i < values.size(); ++i) values[i] = i % 64 > i / 64 % 64 ? lowest : values[i];
    for (const double error : errors(relative(0.1F), values)) ASSERT_LT(std::fabs(error), 0.1);
    EXPECT_LT(bits_per_value(relative(0.1F), bytes_of(values)), 4.5);
  }
}

TEST(Bounded, ConstantAndTwoValuedTilesAreExact) {
  std::vector<float> values = normal(3 * tile_values + 100, 9);
  for (std::size_t i = 0; i < values.size(); ++i) {
    values[i] = i < tile_values || values[i] < 1.3F ? 1 / 0.9F : (i < 2 * tile_values ? 0.0F : -7.7F);
  }
  for (const Encoding encoding : {Encoding::bounded, Encoding::pointwise}) {
    const Spec spec{.encoding = encoding, .type = DType::float32, .bound = 0.3F};
    EXPECT_EQ(round_trip(spec, values), values);
    EXPECT_LT(bits_per_value(spec, bytes_of(values)), 0.5);
  }
}

TEST(Bounded, EachChannelUsesItsOwnBound) {
  const std::array bounds{0.01F, 1.0F, 0.1F};
  Spec spec = absolute(0);
  spec.channels = {bounds, 100};
  const std::vector<double> error = errors(spec, normal(many / 8, 10), 5 * tile_values);
  std::array<double, 3> largest{};
  for (std::size_t i = 0; i < error.size(); ++i) {
    double& slot = largest.at((5 * tile_values + i) / 100 % 3);
    slot = std::max(slot, std::fabs(error[i]));
  }
  for (std::size_t c = 0; c < 3; ++c) EXPECT_NEAR(largest.at(c) / bounds.at(c), 0.99, 0.01);
}

TEST(Lorenzo, RoundsToTheNearestStep) {
  Spec spec = absolute(0.25F);
  spec.lorenzo = true;
  std::vector<float> values{0, 0.2F, 0.3F, -0.8F, 1.1F};
  values.resize(tile_values);
  const std::vector<float> restored = round_trip(spec, values);
  const std::array expected{0.0F, 0.0F, 0.5F, -1.0F, 1.0F, 0.0F};
  for (std::size_t i = 0; i < expected.size(); ++i) EXPECT_NEAR(restored[i], expected.at(i), 0.002);
}

TEST(Lorenzo, PredictsAlongRowsAndDownColumns) {
  const std::vector<float> columns = normal(56, 11);
  std::vector<float> smooth(many / 8);
  std::vector<float> striped(many / 8);
  for (std::size_t i = 0; i < smooth.size(); ++i) {
    smooth[i] = std::sin(static_cast<float>(i) / 200);
    striped[i] = smooth[i] + columns[i % 56];
  }
  Spec spec = absolute(0.005F);
  const double unpredicted = bits_per_value(spec, bytes_of(smooth));
  spec.lorenzo = true;
  EXPECT_LT(bits_per_value(spec, bytes_of(smooth)), unpredicted / 2);
  const double along_rows = bits_per_value(spec, bytes_of(striped));
  spec.row_length = 56;
  EXPECT_LT(bits_per_value(spec, bytes_of(striped)), along_rows / 3);
}

TEST(Lorenzo, TheRowLengthChangesNoValue) {
  const std::vector<float> values = normal(tile_values + 500, 13);
  Spec spec = absolute(0.01F);
  spec.lorenzo = true;
  const std::vector<float> expected = round_trip(spec, values);
  on_every_target([&] {
    for (const std::uint32_t length : {1, 2, 3, 7, 8, 9, 14, 56, 1001, 4090, 4095, 4096, 5000}) {
      spec.row_length = length;
      EXPECT_TRUE(round_trip(spec, values) == expected) << length;
    }
  });
}

TEST(Pointwise, IsNearlyUnbiasedAndSmall) {
  std::vector<float> values = normal(many, 12);
  for (float& x : values) x = std::exp(2 * x - 8);
  const Spec spec{.encoding = Encoding::pointwise, .type = DType::float32, .bound = 0.05F};
  std::vector<double> error = errors(spec, values);
  for (std::size_t i = 0; i < many; ++i) error[i] /= values[i];
  EXPECT_NEAR(mean(error), 0, 3e-4);
  EXPECT_GT(std::ranges::max(error), 0.045);
  EXPECT_LT(bits_per_value(spec, bytes_of(values)), 7.3);
}

}  // namespace
}  // namespace comet::test
