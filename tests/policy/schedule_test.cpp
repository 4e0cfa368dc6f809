#include "policy/schedule.hpp"

#include <gmock/gmock.h>

#include <functional>
#include <vector>

namespace comet {
namespace {

using testing::ElementsAre;

std::vector<int> sampled_steps(
    Schedule schedule, int steps, bool always_hasten = false,
    const std::function<PlaceId(int)>& place_at = [](int) { return 1; }) {
  std::vector<int> found;
  for (int step = 1; step <= steps; ++step) {
    const Presence present{{place_at(step), 100}};
    if (schedule.next(present) == Pass::sample) {
      found.push_back(step);
      schedule.sampled(present, {place_at(step)});
    }
    if (always_hasten) schedule.hasten(present, "drift");
  }
  return found;
}

TEST(Schedule, IntervalsGrowUpToTheLongest) {
  EXPECT_THAT(sampled_steps(Schedule({.growth = 3, .longest_interval = 30}), 100),
              ElementsAre(1, 3, 9, 27, 57, 87));
}

TEST(Schedule, TwoModelsThatTakeTurnsAreBothSampled) {
  const auto by_turn = [](int step) { return static_cast<PlaceId>(1 + step % 2); };
  EXPECT_THAT(sampled_steps(Schedule({.growth = 3}), 20, false, by_turn), ElementsAre(1, 2, 5, 6, 17, 18));
}

TEST(Schedule, EndlessAlarmsStillLeaveFewSamples) {
  const Schedule schedule({.growth = 2.5, .longest_interval = 1000});
  EXPECT_EQ(sampled_steps(schedule, 1000).size(), 8);
  EXPECT_EQ(sampled_steps(schedule, 1000, true).size(), 10);
}

TEST(Schedule, EveryStageOfAPipelineIsSampledThoughEachHoldsLittle) {
  Schedule schedule({.growth = 3});
  Presence present;
  for (PlaceId stage = 1; stage <= 6; ++stage) present[stage] = 100;
  for (const auto& stage : present) {
    ASSERT_EQ(schedule.next(present), Pass::sample);
    EXPECT_EQ(schedule.narrow(present, {stage}), Pass::sample);
    schedule.sampled({stage}, {stage.first});
  }
}

TEST(Schedule, AGraphThatIsNeverRunIsLookedForEverMoreSeldom) {
  Schedule schedule({.growth = 3});
  const Presence kept{{1, 100}};
  int looks = 0;
  for (int step = 0; step < 10'000; ++step) {
    if (schedule.next(kept) == Pass::plain) continue;
    ++looks;
    EXPECT_EQ(schedule.narrow(kept, {}), Pass::plain);
  }
  EXPECT_LT(looks, 200);
}

TEST(Schedule, AFewInterruptsComeAtOnceAndThenOneInAHundredPasses) {
  Schedule schedule({});
  std::vector<int> allowed;
  for (int pass = 1; pass <= 250; ++pass) {
    if (!schedule.may_interrupt(pass)) continue;
    schedule.interrupted(pass);
    allowed.push_back(pass);
  }
  EXPECT_THAT(allowed, ElementsAre(1, 2, 3, 4, 101, 201));
}

}  // namespace
}  // namespace comet
