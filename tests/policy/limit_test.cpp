// What the planner takes to meet a limit, in which order, and when it stops.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>

#include "policy/limit/planner.hpp"

namespace comet::test {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::IsEmpty;
using enum Means;

std::ptrdiff_t rank_of(Means means, const Ranking& ranking) {
  return std::ranges::find(ranking, means) - ranking.begin();
}

TEST(Costs, RankByMeasuredTimeWithExactMeansFirstAtLikeCost) {
  const auto ranked = [](double moving_seconds, bool loses_last = false) {
    Costs costs;
    costs.note(lossy_coding, Phase::forward, 0.5, 100);
    costs.note(lossy_coding, Phase::backward, 0.5, 100);
    costs.note(moving, Phase::backward, moving_seconds, 100);
    const Ranking ranking = costs.ranking(loses_last);
    return rank_of(moving, ranking) < rank_of(lossy_coding, ranking);
  };
  EXPECT_TRUE(ranked(0.5));
  EXPECT_TRUE(ranked(1.2));
  EXPECT_FALSE(ranked(2));
  EXPECT_TRUE(ranked(200, true));
}

TEST(Costs, FollowAMachineThatChanges) {
  Costs costs;
  for (const double seconds : {1, 100, 100, 100}) {
    costs.note(costly_recipe, Phase::backward, 10, 100);
    costs.note(moving, Phase::backward, seconds, 100);
    costs.end_step();
    const Ranking ranking = costs.ranking(false);
    EXPECT_EQ(rank_of(moving, ranking) < rank_of(costly_recipe, ranking), seconds == 1);
  }
}

TEST(Forecast, ScalesTheLastPassByTheFirstTensorsOfThisOne) {
  Forecast forecast;
  for (std::size_t count = 1; count <= 10; ++count)
    forecast.note_saved({.tensors = count, .plain = 100 * count});
  EXPECT_EQ(forecast.total(), 1000);
  forecast.begin_backward({.tensors = 10, .plain = 1000});
  forecast.note_saved({.tensors = 1, .plain = 300});
  EXPECT_EQ(forecast.total(), 3000);
  forecast.note_saved({.tensors = 11, .plain = 3300});
  EXPECT_EQ(forecast.total(), 3300);
}

/// Saves tensors of one size, and does as it is told. A recipe for a block leaves nothing of a tensor, a
/// cheap one half, and a lossy encoding a fifth.
class Job {
 public:
  static constexpr std::uint64_t tensors = 200, surge = 3000;

  explicit Job(std::uint64_t limit) : settings_{.memory_limit = {.bytes = limit}} {}

  struct Outcome {
    std::uint64_t peak = 0, lossy = 0;
    std::vector<Reach> reaches;
  };

  Outcome step(std::uint64_t size, std::uint64_t base) {
    Outcome outcome;
    Holdings now;
    for (now.tensors = 1; now.tensors <= tensors; ++now.tensors) {
      now.plain += size;
      now.held += size;
      planner.note_saved(size, now, false);
      planner.note_usage({base + now.held}, now);
      const Reach reach = outcome.reaches.emplace_back(planner.reach());
      const std::uint64_t left = reach == Reach::blocks ? 0 : reach == Reach::cheap ? size / 2 : size;
      if (reach != Reach::none) planner.note_shrunk(cheap_recipe, size, size / 2);
      now.held = now.resting += left;
      now.spared += left;
      while (now.spared > 0 && std::ranges::count(planner.relief(now, false), lossy_coding) > 0) {
        const std::uint64_t taken = std::min(now.spared, size);
        planner.note_shrunk(lossy_coding, taken, taken / 5);
        now.spared -= taken;
        now.held = now.resting -= taken - taken / 5;
        outcome.lossy += taken;
      }
    }
    planner.begin_backward(now);
    outcome.peak = base + now.held + surge;
    planner.note_usage({base, outcome.peak}, now);
    planner.end_backward();
    return outcome;
  }

 private:
  Settings settings_;

 public:
  Planner planner{settings_, 0};
};

TEST(Planner, DoesNothingForAJobWithRoom) {
  Job job(100000);
  for (int step = 0; step < 3; ++step) {
    const auto outcome = job.step(100, 10000);
    EXPECT_EQ(outcome.lossy, 0);
    EXPECT_THAT(outcome.reaches, Each(Reach::none));
  }
  EXPECT_THAT(job.planner.relief({}, true), IsEmpty());
}

TEST(Planner, LosesNothingOfAJobThatOnlyJustFits) {
  Job job(10000 + 100 * Job::tensors + Job::surge);
  for (int step = 0; step < 3; ++step) EXPECT_EQ(job.step(100, 10000).lossy, 0);
}

TEST(Planner, MeetsTheLimitWithLittleToSpareAndRecomputesBlocksLast) {
  for (const std::uint64_t limit : {30000, 20000, 16000, 14000}) {
    Job job(limit);
    EXPECT_LE(job.step(100, 10000).peak, limit);
    job.step(100, 10000);
    const auto outcome = job.step(100, 10000);
    EXPECT_LE(outcome.peak, limit);
    EXPECT_GT(outcome.peak, limit * 85 / 100);
    EXPECT_EQ(std::ranges::count(outcome.reaches, Reach::blocks) > 0, limit == 14000) << limit;
    EXPECT_FALSE(job.planner.headroom()->shortfall());
  }
}

TEST(Planner, FollowsTheOptimizersStateAndLongerSequences) {
  Job job(30000);
  job.step(30, 10000);
  EXPECT_LE(job.step(30, 22000).peak, 30000);
  EXPECT_LE(job.step(300, 22000).peak, 30000);
  EXPECT_LE(job.step(30, 22000).peak, 30000);
}

TEST(Headroom, LeavesRoomForALargeTensorThatComesLast) {
  Headroom headroom(10000);
  headroom.note_usage({5000}, {}, 0);
  headroom.note_usage({6000}, {.plain = 1000, .held = 1000, .resting = 1000}, 1000);
  const Holdings with_logits{.plain = 4000, .held = 4000, .resting = 4000};
  headroom.note_tensor(3000);
  headroom.note_usage({9000}, with_logits, 4000);
  headroom.begin_backward(with_logits);
  headroom.end_backward();
  headroom.note_usage({5000}, {}, 4000);
  EXPECT_EQ(headroom.allowance(4000), headroom.target() - 5000 - 3000);
}

TEST(Planner, LeavesBlocksAloneWhereOneWouldHoldMoreThanAllThatIsStored) {
  for (const Method method : {Method::automatic, Method::lossless}) {
    const Settings settings{.method = method, .memory_limit = {.bytes = 19000}};
    Planner planner(settings, 0);
    planner.note_usage({10000}, {});
    planner.note_saved(1000, {.tensors = 12, .plain = 12000, .held = 3000}, false);
    EXPECT_EQ(planner.reach(), method == Method::lossless ? Reach::blocks : Reach::cheap);
  }
}

TEST(Planner, NamesALimitThatWouldDo) {
  Job job(11000);
  for (const std::uint64_t base : {10000, 12000})
    EXPECT_THAT(job.step(100, base).reaches.back(), Reach::blocks);
  const Shortfall found = job.planner.headroom()->shortfall().value_or(Shortfall{});
  EXPECT_THAT((std::array{found.before_training, found.kept_between_steps, found.working}),
              ElementsAre(10000, 2000, Job::surge));
  Job again(found.enough);
  for (const std::uint64_t base : {10000, 12000, 12000}) EXPECT_LE(again.step(100, base).peak, found.enough);
}

}  // namespace
}  // namespace comet::test
