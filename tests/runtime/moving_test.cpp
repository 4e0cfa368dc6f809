// Stored copies that wait in the next tier, on any device.
#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "tests/runtime/moving_job.hpp"

namespace comet::test {
namespace {

class Moving : public testing::Test {
 protected:
  std::unique_ptr<Rig> rig = make_rig();
  ScratchDirectory offload_dir;
};

TEST_F(Moving, TakesCompressedAndDenseTensorsOffTheDeviceAndLosesNothing) {
  MovingJob job(*rig, rig->device(), moving_settings(offload_dir.path()));
  std::mt19937 random(1);
  for (int step = 0; step < 3; ++step) {
    job.forward(12);
    const Ledger& ledger = job.runtime.ledger();
    EXPECT_GT(ledger.moved(), 2 * ledger.held());
    std::vector<std::size_t> order{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 3, 4};  // Two are read twice.
    std::ranges::shuffle(order, random);
    job.backward(order);
    EXPECT_EQ(ledger.moved() + ledger.held(), 0);
  }
  EXPECT_EQ(job.program.reported("warning"), 0);
  EXPECT_TRUE(std::filesystem::is_empty(offload_dir.path()));
}

TEST_F(Moving, FetchesAheadInTheOrderOfTheLastPass) {
  MovingJob job(*rig, rig->device(), moving_settings(offload_dir.path()));
  const std::vector<std::size_t> order{2, 0, 5, 1, 4, 3, 7, 6, 8, 9};
  job.forward(order.size());
  job.backward(order);
  job.forward(order.size());
  job.runtime.begin_backward();
  job.read(2);
  EXPECT_EQ(job.stage_of(0), Move::Stage::returning);
  EXPECT_EQ(job.stage_of(5), Move::Stage::returning);
  EXPECT_EQ(job.stage_of(7), Move::Stage::away);
  job.runtime.end_backward();
  EXPECT_EQ(job.stage_of(0), Move::Stage::away);
}

TEST_F(Moving, ComesLastUnderABudgetAndOnlyAsFarAsItTakes) {
  for (const Offload offload : {Offload::automatic, Offload::none}) {
    Settings settings = moving_settings(offload_dir.path());
    settings.offload = offload;
    settings.memory_budget.bytes = 3 * MovingJob::size;
    MovingJob job(*rig, rig->device(), settings);
    job.forward(12);
    job.runtime.begin_backward();
    const Ledger& ledger = job.runtime.ledger();
    EXPECT_GT(ledger.held(), MovingJob::size);
    EXPECT_EQ(job.stage_of(0).has_value(), offload == Offload::automatic);
    for (std::size_t index = 0; index < 12; ++index) job.read(index);
  }
}

}  // namespace
}  // namespace comet::test
