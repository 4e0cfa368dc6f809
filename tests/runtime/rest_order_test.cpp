// The rests of one buffer, in a program that is only a list of kernels.
#include "runtime/graph/rest_order.hpp"

#include <gtest/gtest.h>

#include <vector>

namespace comet {
namespace {

class RestOrderTest : public testing::Test {
 protected:
  void use() {
    position.enter_use("kernel");
    order.tick();
  }

  /// Returns after which of the other uses the buffer was prefetched.
  std::vector<int> step(int other_uses, bool needs_values = true) {
    position.enter({.op = "Layer", .weights = 0x1000});
    use();
    rest = order.begin(7, 0, position);
    was_long = order.is_long(rest);
    if (was_long) order.schedule_prefetch(rest);
    std::vector<int> prefetched;
    for (int index = 1; index <= other_uses; ++index) {
      use();
      EXPECT_EQ(order.has_settled(rest), index >= 3);
      while (order.next_prefetch(position)) prefetched.push_back(index);
    }
    use();
    order.end(rest, position, needs_values);
    return prefetched;
  }

  RestOrder order;
  LayerPosition position;
  Rest rest;
  bool was_long = false;
};

TEST_F(RestOrderTest, ARestIsLongAfterTwoLongOnesInARow) {
  std::vector<bool> found;
  for (const int other_uses : {11, 11, 10, 11, 11, 11}) {
    step(other_uses);
    found.push_back(was_long);
  }
  EXPECT_EQ(found, (std::vector{false, false, true, false, false, true}));
}

TEST_F(RestOrderTest, OnlyValuesThatWillBeReadArePrefetched) {
  step(20);
  step(20);
  EXPECT_EQ(step(20, false), std::vector{20});
  EXPECT_TRUE(step(20).empty());
}

TEST_F(RestOrderTest, APrefetchIsCalledOffWhenTheBufferIsNeededEarly) {
  step(20);
  step(20);
  step(5);
  EXPECT_TRUE(step(20).empty());
}

TEST_F(RestOrderTest, ValuesThatDidNotShrinkAreSeldomTriedAgain) {
  step(20);
  EXPECT_TRUE(order.may_shrink(rest));
  order.note_shrinking(rest, false);
  int tries = 0;
  for (int steps = 0; steps < 128; ++steps) tries += order.may_shrink(rest) ? 1 : 0;
  EXPECT_EQ(tries, 2);
}

}  // namespace
}  // namespace comet
