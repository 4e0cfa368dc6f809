// The contract of runtime/device.hpp.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "tests/runtime/rig.hpp"

namespace comet::test {
namespace {

constexpr Spec exact{.type = DType::float32};
constexpr Spec bounded{.encoding = Encoding::bounded, .type = DType::float32, .bound = 0.25F, .seed = 3};
constexpr Spec fixed_rate{.encoding = Encoding::bounded, .type = DType::float32, .seed = 3, .width = 4};
constexpr std::size_t count = 17 * tile_values + 77;

class AnyDevice : public testing::Test {
 protected:
  Bytes restored(const Stored& stored, std::size_t size) {
    const Tensor target(*rig, size);
    stored.restore(target.buffer());
    return target.read();
  }

  std::unique_ptr<Rig> rig = make_rig();
  Device& device = rig->device();
};

void expect_close(const Statistics& found, const Statistics& expected) {
  EXPECT_EQ(found.count, expected.count);
  EXPECT_EQ(found.non_zero, expected.non_zero);
  EXPECT_EQ(found.non_finite, expected.non_finite);
  EXPECT_EQ(found.largest_magnitude, expected.largest_magnitude);
  EXPECT_NEAR(found.sum, expected.sum, 1e-5 * expected.sum_magnitudes);
  EXPECT_NEAR(found.sum_magnitudes, expected.sum_magnitudes, 1e-5 * expected.sum_magnitudes);
  EXPECT_NEAR(found.sum_squares, expected.sum_squares, 1e-5 * expected.sum_squares);
}

TEST_F(AnyDevice, RestoresTheReferenceValuesAfterTheSourceIsGone) {
  for (std::size_t i = 0; i < samples().size(); i += 23) {
    const auto& [name, spec, first, values] = samples()[i];
    const auto result = finished(device.store(spec, Tensor(*rig, values).buffer(), {}));
    ASSERT_TRUE(result.stored) << name;
    EXPECT_TRUE(restored(*result.stored, values.size()) == reference(spec, values)) << name;
  }
}

TEST_F(AnyDevice, LeavesTheSourceAloneAndRestoresMoreThanOnce) {
  const Bytes values = bytes_of(normal(count, 1));
  const Tensor source(*rig, values);
  const auto result = finished(device.store(bounded, source.buffer(), {}));
  EXPECT_TRUE(source.read() == values);
  for (int pass = 0; pass < 2; ++pass) {
    EXPECT_TRUE(restored(*result.stored, values.size()) == reference(bounded, values));
  }
}

TEST_F(AnyDevice, TellsOfAWatchedTensorsMagnitudesOnce) {
  std::vector<float> floats = normal(count, 4, 10);
  floats[9 * tile_values + 5] = -512;
  floats[3 * tile_values] = -INFINITY;
  for (const DType type : float_types) {
    for (Spec spec : {bounded, fixed_rate}) {
      spec.type = type;
      const Tensor source(*rig, pack(type, floats));
      const auto result = finished(device.store(spec, source.buffer(), {.watch = Watch{5000, 100}}));
      restored(*result.stored, source.buffer().size);  // Which waits for the device.
      EXPECT_FALSE(device.take_magnitudes(4999));
      const Magnitudes found =
          result.magnitudes.value_or(device.take_magnitudes(5000).value_or(Magnitudes{}));
      EXPECT_EQ(found.largest, 512);
      // The greatest of 32 normal values lies 2.07 deviations above their mean.
      EXPECT_NEAR(found.typical, 12.07, 0.3);
      EXPECT_NEAR(found.offset, 12.07 / 4.14, 0.2);
      EXPECT_FALSE(device.take_magnitudes(5000));
    }
  }
}

TEST_F(AnyDevice, StoresOnlyWithinTheLimitWhateverWasExpected) {
  const Bytes values = bytes_of(rectified(count, 2));
  const Tensor source(*rig, values);
  const std::size_t footprint = finished(device.store(exact, source.buffer(), {})).stored->footprint();
  EXPECT_GE(footprint, encoded(exact, values).size());
  EXPECT_LT(footprint, encoded(exact, values).size() + 8192);
  for (const std::size_t expected : {std::size_t{0}, footprint, values.size()}) {
    const auto fits =
        finished(device.store(exact, source.buffer(), {.limit = footprint, .expected = expected}));
    ASSERT_TRUE(fits.stored);
    EXPECT_TRUE(restored(*fits.stored, values.size()) == values);
    EXPECT_FALSE(
        finished(device.store(exact, source.buffer(), {.limit = footprint - 1, .expected = expected}))
            .stored);
  }
}

TEST_F(AnyDevice, VerifyingMeasuresTheLargestError) {
  const Bytes values = bytes_of(normal(count, 3));
  const Tensor source(*rig, values);
  const auto result =
      finished(device.store(bounded, source.buffer(), {.verify = true, .measure_error = true}));
  EXPECT_EQ(result.largest_error, compare(bounded, 0, values, reference(bounded, values)).largest_error);
}

TEST_F(AnyDevice, RefusesNonsenseAndATargetOfAnotherSize) {
  const Tensor source(*rig, bytes_of(normal(count, 4)));
  EXPECT_THROW(finished(device.store({.encoding = Encoding::bounded}, source.buffer(), {})),
               std::invalid_argument);
  const auto result = finished(device.store(bounded, source.buffer(), {}));
  EXPECT_THROW(restored(*result.stored, 4 * tile_values), std::runtime_error);
}

TEST_F(AnyDevice, EstimatesTheFootprint) {
  const Bytes values = bytes_of(rectified(count, 5));
  const auto size = static_cast<double>(encoded(bounded, values).size());
  EXPECT_NEAR(static_cast<double>(device.estimate(bounded, Tensor(*rig, values).buffer())), size, 0.1 * size);
}

TEST_F(AnyDevice, PerturbsInPlaceOrNot) {
  const Bytes values = bytes_of(normal(count, 6));
  const Tensor source(*rig, values);
  const Tensor target(*rig, values.size());
  device.perturb(bounded, source.buffer(), target.buffer());
  device.perturb(bounded, source.buffer(), source.buffer());
  EXPECT_TRUE(target.read() == reference(bounded, values));
  EXPECT_TRUE(source.read() == reference(bounded, values));
}

TEST_F(AnyDevice, AtAFixedRateAStoreIsCompleteAtOnceAndItsSizeIsKnown) {
  const Bytes values = bytes_of(rectified(count, 8));
  const std::size_t size = device.estimate(fixed_rate, Tensor(*rig, values).buffer());
  EXPECT_EQ(size, encoded(fixed_rate, values).size());
  const StoreResult result = device.store(fixed_rate, Tensor(*rig, values).buffer(), {});
  ASSERT_TRUE(result.stored);
  EXPECT_TRUE(restored(*result.stored, values.size()) == reference(fixed_rate, values));

  const Tensor source(*rig, values);
  const std::size_t footprint = result.stored->footprint();
  EXPECT_FALSE(device.store(fixed_rate, source.buffer(), {.limit = footprint - 1}).stored);
  EXPECT_EQ(device.store(fixed_rate, source.buffer(), {footprint, true, true}).largest_error,
            compare(fixed_rate, 0, values, reference(fixed_rate, values)).largest_error);
  const auto unverified = device.store(fixed_rate, source.buffer(), {.measure_error = true}).largest_error;
  EXPECT_TRUE(device.is_queued() ||
              unverified == compare(fixed_rate, 0, values, reference(fixed_rate, values)).largest_error);
  device.perturb(fixed_rate, source.buffer(), source.buffer());
  EXPECT_TRUE(source.read() == reference(fixed_rate, values));
}

TEST_F(AnyDevice, FiguresForLaterAreThereOnceTheFencesHavePassed) {
  const std::vector<float> floats = rectified(5 * tile_values + 13, 9);
  const Bytes values = bytes_of(floats);
  Later<Statistics> whole;
  Later<Statistics> by_channel;
  Later<float> copy;
  {
    const Tensor tensor(*rig, values);
    whole = device.measure_later(DType::float32, tensor.buffer(), 1, UINT64_MAX);
    by_channel = device.measure_later(DType::float32, tensor.buffer(), 3, 50);
    copy = device.copy_later(tensor.buffer());
  }
  for (const auto& fence : device.take_fences()) {
    fence->wait();
    EXPECT_TRUE(fence->has_passed());
  }
  expect_close(whole.values[0], measure(DType::float32, values));
  std::vector<Statistics> expected(3);
  measure_channels(DType::float32, 0, values, 50, expected);
  for (std::size_t i = 0; i < expected.size(); ++i) expect_close(by_channel.values[i], expected[i]);
  EXPECT_TRUE(std::ranges::equal(copy.values, floats));
}

TEST_F(AnyDevice, MeasuresAsTheCodecDoes) {
  std::vector<float> floats = rectified(5 * tile_values + 13, 7);
  floats[5] = INFINITY;
  floats[9000] = NAN;
  floats.back() = -8;
  for (const DType type : float_types) {
    const Bytes values = pack(type, floats);
    const Tensor tensor(*rig, values);
    expect_close(device.measure(type, tensor.buffer()), measure(type, values));
    for (const auto& [channels, inner] : {std::pair{3U, 1U}, {7U, 49U}, {2U, 9000U}, {4U, 10000U}}) {
      std::vector<Statistics> expected(channels);
      measure_channels(type, 0, values, inner, expected);
      const auto found = device.measure_channels(type, tensor.buffer(), channels, inner);
      ASSERT_EQ(found.size(), channels);
      for (std::size_t i = 0; i < channels; ++i) expect_close(found[i], expected[i]);
    }
  }
}

}  // namespace
}  // namespace comet::test
