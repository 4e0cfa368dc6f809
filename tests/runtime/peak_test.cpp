// How the job's memory is split into parts, and in which steps it is read at all.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstring>

#include "runtime/peak/peak_watch.hpp"
#include "tests/runtime/program.hpp"

namespace comet::test {
namespace {

using enum MemoryPart;

constexpr std::uint64_t mebibyte = 1 << 20;

/// With 100 bytes of weights, and 1,000 that are not the allocator's.
Snapshot snapshot(std::uint64_t tensors, std::uint64_t most_tensors) {
  return {{.tensors = tensors, .most_tensors = most_tensors, .rest = 1000, .high_water = UINT64_MAX},
          {.weights = 100}};
}

TEST(Attribution, WhatIsThereThroughoutIsKeptAndWhatComesAndGoesIsAtWork) {
  Attribution attribution;
  attribution.advance(snapshot(130, 130), Actor::program);
  Snapshot later = snapshot(190, 250);
  later.saved = {.plain = 500, .held = 60, .resting = 10};
  later.restored = 20;
  const Footprint found = attribution.advance(later, Actor::program);
  EXPECT_THAT(found.parts, testing::ElementsAre(100, 0, 0, 10, 30, 20, 60, 30, 0, 0, 1000));
  EXPECT_EQ(found.plain_total(), 1250U - 60 + 500);
}

TEST(Attribution, GradientsThatAreFreedAndAStateThatIsMadeWereBothThereInTheOptimizer) {
  Attribution attribution;
  Snapshot before = snapshot(200, 200), after = snapshot(300, 450);
  before.census.gradients = 100;
  after.census.optimizer = 200;
  attribution.advance(before, Actor::program);
  const Footprint found = attribution.advance(after, Actor::program);
  EXPECT_EQ(std::tuple(found[gradients], found[optimizer], found[working]), std::tuple(100U, 200U, 50U));
}

TEST(Attribution, WhatASampleKeepsIsLibcometsUntilItLetsGo) {
  Attribution attribution;
  attribution.advance(snapshot(100, 100), Actor::program);
  attribution.advance(snapshot(110, 110), Actor::program);
  EXPECT_EQ(attribution.advance(snapshot(140, 180), Actor::sampler)[libcomet], 70U);
  const Footprint next_node = attribution.advance(snapshot(140, 150), Actor::program);
  EXPECT_EQ(std::pair(next_node[libcomet], next_node[working]), std::pair(30UL, 20UL));
  attribution.advance(snapshot(110, 140), Actor::sampler);
  EXPECT_EQ(attribution.advance(snapshot(110, 150), Actor::program)[libcomet], 0U);
}

TEST(Attribution, WeightsOutsideTheAllocatorComeOutOfTheRestWhetherTheCensusKnowsOrNot) {
  for (const std::uint64_t uncounted : {100, 0}) {
    Snapshot mapped = snapshot(0, 0);
    mapped.census.uncounted = uncounted;
    const Footprint found = Attribution().advance(mapped, Actor::program);
    EXPECT_EQ(std::tuple(found[weights], found[rest], found.total()), std::tuple(100U, 900U, 1000U));
  }
}

TEST(Attribution, NoMomentIsHigherThanTheDeviceHasEverBeen) {
  Attribution attribution;
  attribution.advance(snapshot(100, 100), Actor::program);
  Snapshot untouched = snapshot(100, 5000);
  untouched.memory.high_water = 1140;
  EXPECT_EQ(attribution.advance(untouched, Actor::program)[working], 40U);
}

TEST(DeviceGauge, APeakCountsOnlyWhereTheAllocatorsOwnHasMoved) {
  DeviceGauge gauge;
  EXPECT_EQ(gauge.read({.allocated = 10, .peak_allocated = 50}).most_tensors, 10U);
  EXPECT_EQ(gauge.read({.allocated = 20, .peak_allocated = 50}).most_tensors, 20U);
  EXPECT_EQ(gauge.read({.allocated = 20, .peak_allocated = 70}).most_tensors, 70U);
  const MemoryReading after_reset = gauge.read({.allocated = 20, .peak_allocated = 30, .context = 5});
  EXPECT_EQ(std::pair(after_reset.most_tensors, after_reset.high_water), std::pair(30UL, 70UL));
}

TEST(PoolLoad, ItsMarkLeavesOutABufferThatWasReplacedBeforeItWasWritten) {
  PagePool pool(64 * mebibyte, 64 * mebibyte);
  void* first = pool.allocate(8 * mebibyte, PagePool::Zone::working);
  void* second = pool.allocate(8 * mebibyte, PagePool::Zone::working);
  pool.release(first);
  EXPECT_EQ(pool.take_load().most_buffers, 8 * mebibyte);
  void* third = pool.allocate(page_size, PagePool::Zone::working);
  std::memset(third, 1, page_size);
  pool.release(second);
  const PagePool::Load load = pool.take_load();
  EXPECT_EQ(std::pair(load.buffers, load.most_buffers), std::pair(page_size, 8 * mebibyte + page_size));
  EXPECT_EQ(load.padding, PagePool::granule - page_size);
}

class PeakWatchTest : public testing::Test {
 protected:
  /// Returns how many times the tap had to read something.
  int step(std::size_t saved_bytes, bool is_sampled = false) {
    readings_ = 0;
    const Handle handle = program.save(saved_bytes, Role::linear);
    observe(watch.note_save(handle, saved_bytes, false));
    observe(watch.note_save(handle, saved_bytes, false));
    program.runtime.begin_backward();
    observe(watch.begin_backward(is_sampled));
    observe(watch.note_read(handle));
    program.runtime.forget(handle);
    observe(watch.end_backward());
    program.runtime.end_backward();
    return readings_;
  }

  void observe(Wanted wanted) {
    if (wanted == Wanted::nothing) return;
    ++readings_;
    watch.note({.memory = {.tensors = mebibyte,
                           .most_tensors = mebibyte,
                           .high_water = device_peak,
                           .mark = device_peak},
                .on_device = true},
               Actor::program);
  }

  /// Steps 1 to 4 and 8 are detailed, and step 9 reads once, to end step 8.
  void warm_up() {
    for (int count = 0; count < 9; ++count) step(mebibyte);
  }

  std::uint64_t device_peak = 10 * mebibyte;
  Program program{nullptr};
  PeakWatch watch{program.runtime, program.policy, program.report};

 private:
  int readings_ = 0;
};

TEST_F(PeakWatchTest, AnOrdinaryStepReadsNothing) {
  warm_up();
  EXPECT_EQ(step(mebibyte) + step(mebibyte / 2) + step(mebibyte + mebibyte / 100), 0);
  EXPECT_GT(program.reported(R"("event":"memory","step":8,"phase":"optimizer")"), 0U);
  EXPECT_EQ(program.reported(R"("event":"memory","step":9,)"), 0U);
}

TEST_F(PeakWatchTest, AStepThatSavesMoreThanAnyBeforeIsWatchedOnce) {
  warm_up();
  step(2 * mebibyte);
  EXPECT_GT(program.reported(R"("event":"memory","step":10,"phase":"forward")"), 0U);
  EXPECT_EQ(step(2 * mebibyte), 1);
  EXPECT_EQ(step(2 * mebibyte), 0);
}

TEST_F(PeakWatchTest, ASampledPassIsWatched) {
  warm_up();
  step(mebibyte, true);
  EXPECT_GT(program.reported(R"("event":"memory","step":10,"phase":"backward")"), 0U);
}

TEST_F(PeakWatchTest, EverFewerSamplesAreWatchedWhereEachStepHasOne) {
  int watched = 0;
  for (int count = 0; count < 1000; ++count) watched += step(mebibyte, true) > 1 ? 1 : 0;
  EXPECT_LT(watched, 50);
}

TEST_F(PeakWatchTest, AWatchEndsThoughNoTensorIsLargeEnoughToBeToldOf) {
  for (int count = 0; count < 8; ++count) step(mebibyte);
  for (const Wanted expected : {Wanted::census, Wanted::nothing}) {
    program.runtime.begin_backward();
    const Wanted wanted = watch.begin_backward(false);
    EXPECT_EQ(wanted, expected);
    observe(wanted);
    EXPECT_EQ(watch.end_backward(), Wanted::nothing);
    program.runtime.end_backward();
  }
}

TEST_F(PeakWatchTest, AnotherDevicesHigherPeakIsLookedIntoOnce) {
  warm_up();
  program.runtime.ledger().note_device_peak(5 * device_peak);
  for (int count = 0; count < 3; ++count) step(mebibyte);
  EXPECT_EQ(step(mebibyte), 0);
}

TEST_F(PeakWatchTest, APeakThatNoReadingSawIsReportedAndTheNextStepWatched) {
  warm_up();
  device_peak *= 2;
  program.runtime.ledger().note_device_peak(device_peak);
  step(mebibyte);
  step(mebibyte);
  EXPECT_EQ(program.reported(R"("event":"memory","step":9,"phase":"unwatched")"), 1U);
  EXPECT_GT(program.reported(R"("event":"memory","step":11,"phase":"forward")"), 0U);
}

}  // namespace
}  // namespace comet::test
