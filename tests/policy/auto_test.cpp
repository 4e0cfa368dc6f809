#include "policy/auto.hpp"

#include <gtest/gtest.h>

#include <cmath>
#include <random>
#include <vector>

#include "codec/widths.hpp"
#include "policy/allocation.hpp"
#include "policy/noise_flow.hpp"

namespace comet {
namespace {

TEST(Allocation, NoiseGoesToClaimsInProportionToTheirValues) {
  const std::vector<Claim> claims{{1, 0, 10}, {4, 0, 10}};
  const std::vector<Budget> budgets{{{0, 20}, {1, 0.8}}};
  const auto bounds = allocate(claims, budgets);
  EXPECT_NEAR(bounds[0], 0.1, 1e-6);
  EXPECT_NEAR(bounds[1], 1, 1e-6);
}

TEST(Allocation, ATinyClaimDoesNotFillABudgetOfItsOwn) {
  const std::vector<Claim> claims{{999, 0, 10}, {1, 0, 10}};
  const std::vector<Budget> budgets{{{0, 1}}, {{1, 1}}};
  const auto bounds = allocate(claims, budgets);
  EXPECT_NEAR(load_of(budgets[0], bounds), 1, 1e-6);
  EXPECT_NEAR(load_of(budgets[1], bounds), 0.02, 1e-6);
}

TEST(Allocation, NoBudgetIsOverdrawnAndOneIsSpentUnlessLittleIsToGain) {
  std::mt19937 random(1);  // NOLINT(cert-msc*): the test is seeded.
  std::lognormal_distribution<double> wide(0, 3);
  for (int trial = 0; trial < 100; ++trial) {
    std::vector<Claim> claims(12);
    std::vector<Budget> budgets(5);
    for (std::size_t claim = 0; claim < claims.size(); ++claim) {
      claims[claim] = {1 + wide(random), 1e-9, 1};
      budgets.front().emplace_back(claim, wide(random));
      budgets[1 + random() % 4].emplace_back(claim, wide(random));
    }
    const auto bounds = allocate(claims, budgets);
    double fullest = 0;
    for (const Budget& budget : budgets) fullest = std::max(fullest, load_of(budget, bounds));
    EXPECT_LE(fullest, 1 + 1e-5) << trial;
    double all = 0;
    double could_gain = 0;
    for (std::size_t claim = 0; claim < claims.size(); ++claim) {
      all += claims[claim].values;
      if (bounds[claim] < claims[claim].highest) could_gain += claims[claim].values;
    }
    EXPECT_TRUE(fullest > 0.99 || could_gain < 0.1 * all) << trial;
  }
}

TEST(Allocation, OnLaddersNoBudgetIsOverdrawnAndWhatRoundingFreesIsSpent) {
  std::mt19937 random(1);  // NOLINT(cert-msc*): the test is seeded.
  std::lognormal_distribution<double> wide(2, 2);
  const Ladder ladder = ladder_of(Encoding::bounded);
  for (int trial = 0; trial < 100; ++trial) {
    const std::vector<Claim> claims(40, {1000, 1e-9, ladder.back(), ladder});
    std::vector<Budget> budgets(1);
    for (std::size_t claim = 0; claim < claims.size(); ++claim) budgets[0].emplace_back(claim, wide(random));
    const auto bounds = allocate(claims, budgets);
    for (const double bound : bounds) EXPECT_EQ(bound, ladder[rung_within(ladder, bound)]);
    EXPECT_LE(load_of(budgets[0], bounds), 1);
    EXPECT_GT(load_of(budgets[0], bounds), 0.9);  // Rounding down alone would spend about half.
  }
}

TEST(NoiseFlow, CarriedEnergyKeepsItsMix) {
  NoiseFlow flow;
  flow.inject(1, 10, 3);
  flow.inject(2, 10, 1);
  flow.carry(10, 11, 8);
  flow.inject(2, 11, 5);
  EXPECT_EQ(flow.take(11), (NoiseFlow::Mix{{1, 6}, {2, 7}}));
}

Spec spec_of(const Auto& method, Role role = Role::convolution) {
  const std::vector<Reader> readers{{.place = 1, .role = role}};
  return method.propose({1000, readers}).spec;
}

/// Place 1 adds `noise` at a bound of 0.2, to a gradient whose variance is 1.
Sample sample_with(double noise) {
  return {
      .places = {{1, {.bound = 0.2, .highest_bound = 1, .values = 1000}}},
      .parameters = {{.size = 4096, .split_variance = 9, .consecutive_variance = 1, .noise = {{1, noise}}}}};
}

TEST(Auto, AtAFixedRateASampleTakesOneBitAwayAtMostAndAddsAsManyAsItMust) {
  const std::vector<Reader> readers{{.place = 1, .role = Role::convolution}};
  Auto method(0.02);
  const auto width_after = [&](double noise) {
    const Proposal before = method.propose({1000, readers, true});
    Sample sample = sample_with(noise);
    sample.places[1].bound = before.spec.bound;
    sample.places[1].ladder = before.ladder;
    method.learn(sample);
    return int{at_fixed_rate(method.propose({1000, readers, true}).spec).width};
  };
  EXPECT_EQ(width_after(0.019), 4);
  EXPECT_EQ(width_after(0.1), 6);
  for (const int width : {5, 4, 3, 2, 2}) EXPECT_EQ(width_after(1e-9), width);
}

TEST(Auto, DoubtsAVarianceAboveTheGradientsOwnEnergy) {
  for (const auto& [energy, noise] : {std::pair(0.25, 0.04), std::pair(4.0, 0.02)}) {
    Sample sample = sample_with(0.02);
    sample.parameters.front().energy = energy;
    EXPECT_NEAR(Auto(0.02).learn(sample).measured_noise.value_or(0), noise, 1e-9);
  }
}

TEST(Auto, TightensAtOnceToItsBudgetAgainstTheLowerVariance) {
  Auto method(0.02);
  const Finding finding = method.learn(sample_with(0.08));
  EXPECT_TRUE(finding.over_budget);
  EXPECT_NEAR(finding.measured_noise.value_or(0), 0.08, 1e-9);
  EXPECT_NEAR(spec_of(method).bound, 0.1, 1e-6);
}

TEST(Auto, APlaceThatSwampsTheGradientIsFarFinerUntilItIsMeasuredAgain) {
  Auto method(0.02);
  method.learn(sample_with(0.32));
  EXPECT_NEAR(spec_of(method).bound, 0.05 / 256, 1e-8);
  const std::vector<Reader> readers{{.place = 1, .role = Role::convolution}};
  EXPECT_TRUE(method.propose({1000, readers}).is_provisional);
  method.learn(sample_with(0.02));
  EXPECT_GT(spec_of(method).bound, 0.05);
  EXPECT_FALSE(method.propose({1000, readers}).is_provisional);
}

TEST(Auto, AtMostDoublesABoundASample) {
  Auto method(0.02);
  EXPECT_FALSE(method.learn(sample_with(1e-9)).over_budget);
  EXPECT_FLOAT_EQ(spec_of(method).bound, 0.4F);
  EXPECT_FLOAT_EQ(spec_of(method, Role::attention).bound, 1.0F / 8);
}

TEST(Auto, ACautiousBoundGrowsFasterWhileItsNoiseIsSlightAndNotNone) {
  for (const auto& [noise, factor] : {std::pair(0.001, 2), {0.0025 / 9, 3}, {1e-9, 8}, {0.0, 2}}) {
    Sample sample = sample_with(noise);
    sample.places[1].bound = 0.1;
    sample.places[1].starts_cautious = true;
    Auto method(0.02);
    method.learn(sample);
    EXPECT_NEAR(spec_of(method).bound, 0.1 * factor, 1e-6);
  }
  for (const Role role : {Role::attention, Role::convolution, Role::batch_norm}) {
    const std::vector<Reader> readers{{.place = 1, .role = role}};
    EXPECT_EQ(Auto(0.02).propose({1000, readers}).starts_cautious, role == Role::attention);
  }
}

TEST(Auto, ASampleOfUnusualValuesOnlyTightensAndTheNextMayUndoThat) {
  Auto method(0.02);
  const auto learn = [&](double noise_at_first_bound, bool only_tightens) {
    const double bound = spec_of(method).bound;
    Sample sample = sample_with(noise_at_first_bound * std::pow(bound / 0.2, 2));
    sample.places[1].bound = bound;
    sample.only_tightens = only_tightens;
    method.learn(sample);
    return spec_of(method).bound;
  };
  EXPECT_NEAR(learn(1e-9, true), 0.2, 1e-6);
  EXPECT_NEAR(learn(0.18, true), 0.2 / 3, 1e-6);
  EXPECT_NEAR(learn(1e-9, false), 0.2, 1e-6);
}

TEST(Auto, ASmallGradientIsNotSwamped) {
  Sample sample = sample_with(0);
  sample.parameters.push_back({.size = 4096, .split_variance = 1e-3, .noise = {{1, 0.28e-3}}});
  Auto method(0.02);
  method.learn(sample);
  EXPECT_NEAR(spec_of(method).bound, 0.1, 1e-6);  // 3.5 budgets of its own variance.
}

TEST(Auto, BelievesARiseOfNoiseAtOnceAndHalfOfAFall) {
  Auto method(0.02);
  method.learn(sample_with(0.02));
  method.learn(sample_with(0.02 / 16));
  EXPECT_NEAR(spec_of(method).bound, 0.4, 1e-6);
  method.learn(sample_with(0.08));
  EXPECT_NEAR(spec_of(method).bound, 0.1, 1e-6);
  method.learn(sample_with(0.02));
  EXPECT_NEAR(spec_of(method).bound, 0.2 / std::sqrt(2), 1e-6);
}

TEST(Auto, BelievesHalfOfAFallInOneMatrix) {
  Auto method(0.02);
  for (const double noise : {0.07e-6, 0.0175e-6}) {
    Sample sample = sample_with(0);
    sample.parameters.push_back({.id = 1, .size = 4096, .split_variance = 1e-6, .noise = {{1, noise}}});
    method.learn(sample);
  }
  EXPECT_NEAR(spec_of(method).bound, 0.2 * std::sqrt(2), 1e-6);
}

TEST(Auto, AnUnknownReaderIsExactUntilMeasuredAndAgainIfItsProbeFails) {
  Auto method(0.02);
  EXPECT_EQ(spec_of(method, Role::unknown).encoding, Encoding::exact);
  Sample sample = sample_with(0.001);
  method.learn(sample);
  EXPECT_EQ(spec_of(method, Role::unknown).encoding, Encoding::bounded);
  sample.places[1].failed = true;
  method.learn(sample);
  EXPECT_EQ(spec_of(method, Role::unknown).encoding, Encoding::exact);
}

TEST(Auto, ARecipePaysUnlessItsResultIsFarMoreSensitiveThanItsSource) {
  const auto pays = [](double result_noise, double amplification) {
    Auto method(0.02);
    const Trade trade{
        .result = 1, .source = 2, .result_count = 2000, .source_count = 2000, .amplification = amplification};
    EXPECT_FALSE(method.pays(trade));  // Nothing has been measured.
    method.learn({.places = {{1, {.bound = 0.25, .highest_bound = 1, .values = 1000}},
                             {2, {.bound = 0.25, .highest_bound = 1, .values = 2000}}},
                  .parameters = {
                      {.id = 1, .size = 10, .split_variance = 1, .noise = {{1, result_noise}, {2, 0.01}}}}});
    return method.pays(trade);
  };
  EXPECT_TRUE(pays(0.005, 1));
  EXPECT_FALSE(pays(0.05, 1));
  EXPECT_FALSE(pays(0.005, 3));
}

}  // namespace
}  // namespace comet
