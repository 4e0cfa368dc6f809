#include "policy/drift.hpp"

#include <gmock/gmock.h>

#include <array>

#include "policy/policy.hpp"

namespace comet {
namespace {

constexpr Magnitudes usual{.largest = 5, .typical = 2, .offset = 0.5F};
constexpr Magnitudes with_outlier{.largest = 500, .typical = 2, .offset = 0.5F};
constexpr Magnitudes with_offset{.largest = 10, .typical = 7, .offset = 1.5F};

constexpr Magnitudes scaled(float factor) {
  return {usual.largest * factor, usual.typical * factor, usual.offset};
}

/// Place 1 has been sampled with the usual values.
class Drifting : public testing::Test {
 protected:
  Drifting() {
    note(usual);
    sample();
  }

  bool note(const Magnitudes& tensor, Role role = Role::linear) {
    return drift.note(1, tensor, std::array{Reader{.place = 1, .role = role}});
  }
  void begin_sample() {
    drift.review(present);
    drift.note_sample(present, ++pass);
  }
  void sample(bool only_tightens = false) {
    begin_sample();
    learnt.only_tightens = only_tightens;
    drift.end_sample(present, pass, &learnt);
  }

  Drift drift;
  Presence present{{1, 10}, {2, 90}};
  Sample learnt{.places = {{1, {.largest = 5}}}};
  std::uint64_t pass = 0;
};

TEST_F(Drifting, AMildChangeOfEnoughBytesCallsForASampleSoonUntilOneIsTaken) {
  for (const auto& [factor, calls] : {std::pair(1.7F, false), {2.5F, true}, {0.4F, true}}) {
    EXPECT_FALSE(note(scaled(factor)));
    EXPECT_EQ(drift.review(present), calls) << factor;
  }
  note(scaled(2.5F));
  EXPECT_FALSE(drift.review({{1, 1}, {2, 99}}));
  note(scaled(2.5F));
  sample();
  note(scaled(2.5F));
  EXPECT_FALSE(drift.review(present));
}

TEST_F(Drifting, GrowthAsAWholeMattersOnlyToReadersThatAreNotLinear) {
  EXPECT_FALSE(note(scaled(100), Role::linear));
  EXPECT_FALSE(note(scaled(100), Role::layer_norm));
  EXPECT_FALSE(note(scaled(3), Role::smooth));
  EXPECT_TRUE(note(scaled(3), Role::attention));
  EXPECT_GE(drift.margin(1), 9);
  EXPECT_TRUE(note(scaled(100), Role::smooth));
}

TEST_F(Drifting, AnOffsetIsADeparture) { EXPECT_TRUE(note(with_offset, Role::layer_norm)); }

TEST_F(Drifting, AnOutlierKeepsItsPlaceTightUntilASampleHasMeasuredIt) {
  EXPECT_LT(drift.largest_expected(1), with_outlier.largest);
  EXPECT_TRUE(note(with_outlier));
  EXPECT_FALSE(note(with_outlier));
  EXPECT_FALSE(note(usual));
  EXPECT_TRUE(drift.awaits_sample(present));
  begin_sample();
  EXPECT_FALSE(drift.awaits_sample(present));
  drift.end_sample(present, pass, nullptr);
  EXPECT_GE(drift.margin(1), 100);
  EXPECT_TRUE(drift.awaits_sample(present));
  sample();
  EXPECT_EQ(drift.margin(1), 1);
}

TEST_F(Drifting, AProvisionalSampleIsFollowedByAnother) {
  note(with_outlier);
  begin_sample();
  drift.end_sample(present, pass, &learnt, true);
  EXPECT_TRUE(drift.awaits_sample(present));
}

TEST_F(Drifting, ASampleThatBeganBeforeTheDepartureDoesNotAnswerIt) {
  begin_sample();
  note(with_outlier);
  drift.end_sample(present, pass, &learnt);
  EXPECT_GT(drift.margin(1), 1);
}

TEST_F(Drifting, ASampleOutOfTurnWidensTheRangeAndAnotherReplacesIt) {
  note(with_outlier);
  sample(true);
  note(with_offset);
  sample(true);
  EXPECT_FALSE(note(with_outlier));
  drift.review(present);
  note(usual);
  sample();
  EXPECT_TRUE(note(with_outlier));
}

TEST(Departure, OfQueriesTightensTheirKeysAndNoOtherLayer) {
  Policy policy({.method = Method::automatic});
  const auto add = [&](const char* module, const char* field) {
    return Reader{.place = policy.add({.module = module, .field = field, .role = Role::attention}),
                  .role = Role::attention};
  };
  const std::array readers{add("first", "query"), add("first", "key"), add("second", "key")};
  const auto choice = [&](std::size_t index) {
    return policy.choose(DType::float32, 4096, std::span(readers).subspan(index, 1), 0);
  };
  const Choice before = choice(0);
  const auto note = [&](const Magnitudes& tensor) {
    return policy.note_magnitudes(before, std::span(readers).first(1), tensor);
  };
  EXPECT_FALSE(note(usual));
  const Presence present{{before.place, 1}};
  const Sample learnt{.places = {{before.place, {}}}};
  policy.drift().review(present);
  policy.drift().end_sample(present, 1, &learnt);

  EXPECT_TRUE(note(scaled(3)));
  EXPECT_LT(choice(0).spec.bound, before.spec.bound / 9);
  EXPECT_EQ(choice(0).probe.value_or(Spec{}).bound, before.spec.bound);
  EXPECT_LT(choice(1).spec.bound, before.spec.bound / 9);
  EXPECT_EQ(choice(2).spec.bound, before.spec.bound);
  EXPECT_THAT(policy.take_departed(), testing::ElementsAre(readers[0].place, readers[1].place));
}

}  // namespace
}  // namespace comet
