// COMET, AC-GC and Gist, against values worked out by hand.
#include <gtest/gtest.h>

#include <vector>

#include "policy/acgc.hpp"
#include "policy/comet.hpp"
#include "policy/gist.hpp"

namespace comet {
namespace {

Proposal proposal_for(const Strategy& method, const std::vector<Reader>& readers, std::uint64_t count = 100) {
  return method.propose({count, readers});
}

constexpr Reader convolution{.place = 1, .role = Role::convolution, .row_length = 7};

/// N = 8, R = 1/2, L = 1/4, rms(dY) = 1/2, 27 positions, M = 4, and a mean weight gradient of 2.
LayerSample comet_layer() {
  return {.place = 1,
          .batch = 8,
          .positions = 27,
          .input = {.count = 100, .non_zero = 50, .sum_squares = 1},
          .output_gradient = {.count = 40, .sum_magnitudes = 10, .sum_squares = 10},
          .weight_gradient = {.count = 5, .sum_magnitudes = 10},
          .momentum = 4};
}

TEST(Comet, ThePublishedBound) {
  Comet method({});
  method.learn({.layers = {comet_layer()}});
  const Spec spec = proposal_for(method, {convolution}).spec;
  EXPECT_FLOAT_EQ(spec.bound, 0.25F);  // 0.04 / (0.32 * 0.25 * 2)
  EXPECT_EQ(spec.bound_kind, BoundKind::absolute);
  EXPECT_TRUE(spec.lorenzo);
  EXPECT_EQ(spec.row_length, 7);
}

TEST(Comet, TheOtherReadingOfTheLoss) {
  Comet method({.loss = CometSettings::Loss::largest});
  LayerSample layer = comet_layer();
  layer.set_output_gradient(std::vector<Statistics>{{.largest_magnitude = 1}, {.largest_magnitude = 3}});
  method.learn({.layers = {layer}});
  EXPECT_FLOAT_EQ(proposal_for(method, {convolution}).spec.bound, 0.03125F);  // 0.04 / (0.32 * 2 * 2)
}

TEST(Comet, TheIntervalIsHalvedWhileABoundMovesByOverAFactorOfTwo) {
  Comet method({});
  std::vector<std::uint64_t> intervals;
  for (const double momentum : {4.0, 7.0, 15.0, 5.0, 1.0, 3.0, 9.0, 10.0}) {
    LayerSample layer = comet_layer();
    layer.momentum = momentum;
    method.learn({.layers = {layer}});
    intervals.push_back(method.needs().longest_interval);
  }
  EXPECT_EQ(intervals, (std::vector<std::uint64_t>{1000, 1000, 500, 250, 125, 62, 62, 1000}));
}

TEST(Comet, ABatchNormsInputIsFineEnoughForTheConvolutionThatIsMadeFromIt) {
  Comet method({});
  LayerSample norm = comet_layer();
  norm.place = 2;
  norm.groups = {{.scale = 5, .inverse_deviation = 2}};
  method.learn({.layers = {comet_layer(), norm}});
  const Reader own{.place = 2, .role = Role::batch_norm};
  const Reader recipe{.place = 3, .role = Role::convolution, .serves = 1};
  EXPECT_FLOAT_EQ(proposal_for(method, {own}).spec.bound, 0.125F);
  EXPECT_FLOAT_EQ(proposal_for(method, {own, recipe}).spec.bound, 0.025F);
  EXPECT_EQ(proposal_for(method, {recipe}).spec.encoding, Encoding::exact);
}

TEST(Comet, TheSpatialCorrection) {
  Comet method({.spatial_correction = true});
  method.learn({.layers = {comet_layer()}});
  EXPECT_FLOAT_EQ(proposal_for(method, {convolution}).spec.bound, 0.04F / 3);  // 0.5 * sqrt(4 * 27 / 3) = 3
}

TEST(Comet, AMovingAverageStandsInForMomentum) {
  Comet method({});
  LayerSample layer = comet_layer();
  layer.momentum.reset();
  method.learn({.layers = {layer}});
  layer.weight_gradient.sum_magnitudes = 30;
  layer.achieved_deviation = 0.5;
  method.learn({.layers = {layer}});
  EXPECT_FLOAT_EQ(proposal_for(method, {convolution}).spec.bound, 0.25F);  // M = (2 + 6) / 2
  EXPECT_DOUBLE_EQ(method.figures(1).at("predicted_deviation"), 0.02);
  EXPECT_DOUBLE_EQ(method.figures(1).at("achieved_deviation"), 0.5);
}

TEST(Comet, ASampledStepKeepsValuesFineEnoughToMeasureItsBoundOn) {
  Comet method({});
  method.learn({.layers = {comet_layer()}});
  method.prepare(1);
  const Proposal proposal = proposal_for(method, {convolution});
  EXPECT_FLOAT_EQ(proposal.spec.bound, 0.0125F);
  EXPECT_FLOAT_EQ(proposal.probe.value_or(Spec{}).bound, 0.25F);
}

TEST(Comet, AVanishedGradientKeepsTheLastBound) {
  Comet method({});
  LayerSample layer = comet_layer();
  method.learn({.layers = {layer}});
  layer.output_gradient = {.count = 40};
  method.learn({.layers = {layer}});
  EXPECT_FLOAT_EQ(proposal_for(method, {convolution}).spec.bound, 0.25F);
}

LayerSample product(PlaceId place, double weight_gradient, double overlap, double output_gradient) {
  return {.place = place,
          .overlap = overlap,
          .output_gradient = {.sum_squares = output_gradient},
          .weight_gradient = {.sum_squares = weight_gradient}};
}

TEST(Acgc, Convolution) {
  Acgc method({.e2 = 0.5});
  method.learn({.layers = {product(1, 144, 9, 4)}});
  EXPECT_FLOAT_EQ(proposal_for(method, {convolution}).spec.bound, 0.1F);  // 0.5 * 144 / (2 * 100 * 9 * 4)
}

TEST(Acgc, SeveralReadersAddUp) {
  Acgc method({});
  method.learn({.layers = {product(1, 300, 9, 4), product(2, 20, 1, 4)}});
  const Reader linear{.place = 2, .role = Role::linear};
  EXPECT_FLOAT_EQ(proposal_for(method, {convolution, linear}).spec.bound, 0.2F);  // 320 / (2 * 100 * 40)
}

TEST(Acgc, NormsAreAveragedOverTheWindow) {
  Acgc method({.window = 2});
  for (const double norm : {1e6, 6.0, 10.0}) method.learn({.layers = {product(1, norm, 1, 4)}});
  EXPECT_FLOAT_EQ(proposal_for(method, {convolution}).spec.bound, 0.1F);  // 8 / (2 * 100 * 4)
}

/// Two groups of 8 values, with |dX|^2 = 100. In each, s = 2 and g^2 = 3^2 + (2 * 2 * 0.5 * 4 / 2)^2 = 25.
LayerSample normalisation(double first_scale, double second_scale, bool persist) {
  const auto group = [](double scale) {
    return GroupSample{{.largest_magnitude = 4}, {.non_zero = 2, .largest_magnitude = 0.5}, scale, 3, 2};
  };
  return {.place = 1,
          .input = {.count = 16},
          .input_gradient = {.sum_squares = 100},
          .groups = {group(first_scale), group(second_scale)},
          .groups_persist = persist};
}

TEST(Acgc, BatchNormByChannelWithItsFloor) {
  Acgc method({});
  method.learn({.layers = {normalisation(2, 1e6, true)}});
  const Proposal proposal = proposal_for(method, {{.place = 1, .role = Role::batch_norm, .channels = 2}});
  ASSERT_EQ(proposal.spec.channels.bounds.size(), 2);
  EXPECT_FLOAT_EQ(proposal.spec.channels.bounds[0], 0.5F);  // 100 * 8 / (2 * 4 * 16 * 25)
  EXPECT_FLOAT_EQ(proposal.spec.channels.bounds[1], 0x1p-8F);
}

TEST(Acgc, LayerNormsSamplesShareOneBound) {
  Acgc method({.codec = AcgcSettings::Codec::autoquantz});
  method.learn({.layers = {normalisation(1, 7, false)}});
  const Spec spec = proposal_for(method, {{.place = 1, .role = Role::layer_norm}}).spec;
  EXPECT_FLOAT_EQ(spec.bound, 0.2F);  // The mean of gamma^2 is 25.
  EXPECT_EQ(spec.encoding, Encoding::autoquantz);
}

TEST(Gist, NarrowsOnlyWhatBearsAnError) {
  const Gist method({GistSettings::Precision::fp10});
  EXPECT_EQ(proposal_for(method, {convolution}).spec.encoding, Encoding::minifloat);
  EXPECT_EQ(proposal_for(method, {convolution}).spec.minifloat, Minifloat::fp10);
  EXPECT_EQ(proposal_for(method, {convolution, {.role = Role::unknown}}).spec.encoding, Encoding::exact);
}

}  // namespace
}  // namespace comet
