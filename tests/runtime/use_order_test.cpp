// The order of use, for a program that is only a list of calls.
#include "runtime/graph/use_order.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>

#include "runtime/graph/learning.hpp"

namespace comet {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

constexpr std::array<std::int64_t, 4> shape{8, 3, 5, 7}, strides{105, 35, 7, 1};
constexpr std::uint64_t first_weights = 0x1000, second_weights = 0x2000;

FieldUse backward_of(std::string_view op, std::string_view field) {
  return {Direction::backward, op, field, &find_operator(Vocabulary::autograd, op), field, true};
}

/// A program with one activation, in a buffer that is another in each step.
class UseOrderTest : public testing::Test {
 protected:
  void call(Direction direction, std::optional<std::uint64_t> weights = std::nullopt) {
    const std::array<std::int64_t, 1> operands{batch};
    position.enter({direction, "Layer", weights, operands});
    kernels += kernels_a_call;
  }

  void forward() {
    call(Direction::forward, first_weights);
    lifetime = UseOrder::begin(++buffer, "output", position, kernels);
  }

  /// The calls between forward and the first reader. Returns after which of them the buffer was prefetched.
  std::vector<int> other_layers() {
    std::vector<int> prefetched;
    for (int index = 1; index <= calls_between; ++index) {
      call(index <= calls_between / 2 ? Direction::forward : Direction::backward);
      while (const auto due = order.next_prefetch(position)) prefetched.push_back(*due == buffer ? index : 0);
    }
    return prefetched;
  }

  UseOrder::Outcome use(const FieldUse& field) {
    if (field.direction != Direction::neither) call(field.direction);
    return order.note_use(lifetime, field, position, kernels);
  }

  void step(std::initializer_list<FieldUse> uses) {
    forward();
    other_layers();
    for (const FieldUse& each : uses) {
      if (use(each).has_ended) return;
    }
    order.end(lifetime);
  }

  /// Two steps, and the forward call of a third.
  void learn(std::initializer_list<FieldUse> uses) {
    step(uses);
    step(uses);
    forward();
  }

  std::vector<Reader> readers(bool is_program_data = false) {
    return order.readers_of(lifetime, {"Layer 8x3x5x7", shape, strides, is_program_data}, policy);
  }

  std::vector<Role> roles(bool is_program_data = false) {
    std::vector<Role> found;
    for (const Reader& reader : readers(is_program_data)) found.push_back(reader.role);
    return found;
  }

  const FieldUse convolution = backward_of("Convolution", "input");
  const FieldUse relu = backward_of("Relu", "result");
  const FieldUse copy{.op_name = "Copy", .field_name = "source"};
  const FieldUse graph{.op_name = "Graph", .field_name = "source", .may_write = true};
  const FieldUse kernel{.op_name = "own", .field_name = kernel_field, .may_write = true, .is_kernel = true};

  int calls_between = 8;
  std::uint64_t kernels_a_call = 1;
  std::int64_t batch = 8;

  Policy policy{Settings{}};
  UseOrder order;
  LayerPosition position;
  Lifetime lifetime;
  BufferId buffer = 0;
  std::uint64_t kernels = 0;
};

TEST_F(UseOrderTest, AnActivationIsKnownOnceTwoStepsInARowReadItAlike) {
  step({convolution});
  step({convolution, relu});
  EXPECT_FALSE(order.is_known(lifetime));
  step({convolution, relu});
  EXPECT_TRUE(order.is_known(lifetime));
  step({convolution});
  EXPECT_FALSE(order.is_known(lifetime));
}

TEST_F(UseOrderTest, WhatBackwardNeverReadsIsNeverKnown) {
  learn({copy});
  EXPECT_FALSE(order.is_known(lifetime));
}

TEST_F(UseOrderTest, ValidationAndAnotherBatchSizeDisturbNothing) {
  step({convolution});
  step({});
  batch = 3;
  step({relu});
  EXPECT_FALSE(order.is_known(lifetime));
  batch = 8;
  step({convolution});
  ASSERT_TRUE(order.is_known(lifetime));
  EXPECT_THAT(roles(), ElementsAre(Role::convolution));
}

TEST_F(UseOrderTest, EachReaderHasTheTablesRoleAndKeepsItsPlace) {
  learn({convolution, relu});
  const std::vector<Reader> first = readers();
  ASSERT_THAT(roles(), ElementsAre(Role::convolution, Role::interval));
  EXPECT_EQ(first[0].channels, 3);
  EXPECT_EQ(first[0].channel_inner, 35);
  EXPECT_EQ(first[0].row_length, 7);
  const Place& place = policy.place(first[1].place);
  EXPECT_THAT((std::array{place.module, place.source, place.op, place.field}),
              ElementsAre("activation.1", "Layer 8x3x5x7", "Relu", "result"));
  step({convolution, relu});
  EXPECT_NE(first[0].place, first[1].place);
  EXPECT_EQ(readers()[1].place, first[1].place);
}

TEST_F(UseOrderTest, NothingBecomesAMask) {
  learn({relu, backward_of("AvgPool2D", "self")});
  EXPECT_THAT(roles(), ElementsAre(Role::delicate, Role::delicate));
}

TEST_F(UseOrderTest, TheProgramsOwnDataStaysExact) {
  learn({convolution});
  EXPECT_THAT(roles(true), ElementsAre(Role::delicate));
}

TEST_F(UseOrderTest, AReaderOfAnotherSizeOrTypeGetsExactValues) {
  FieldUse reinterpreting = convolution;
  reinterpreting.is_same_tensor = false;
  learn({reinterpreting});
  EXPECT_THAT(roles(), ElementsAre(Role::delicate));
}

TEST_F(UseOrderTest, AReaderThatCameOnceIsUnexpectedOnlyThenAndIsAllowedForFromThenOn) {
  learn({convolution});
  other_layers();
  EXPECT_TRUE(use(convolution).was_expected);
  EXPECT_FALSE(use(copy).was_expected);
  order.end(lifetime);

  learn({convolution});
  EXPECT_THAT(roles(), ElementsAre(Role::convolution, Role::delicate));
  EXPECT_FALSE(readers()[1].may_write);
  EXPECT_EQ(order.reason_to_leave(lifetime), std::nullopt);
  EXPECT_TRUE(use(copy).was_expected);
}

TEST_F(UseOrderTest, AWriterOrALaterForwardCallRulesStoringOutForGood) {
  FieldUse forward_again = convolution;
  forward_again.direction = Direction::forward;
  for (const FieldUse& other : {graph, forward_again}) {
    order = {};
    forward();
    EXPECT_TRUE(use(other).has_ended);
    learn({convolution});
    EXPECT_EQ(order.reason_to_leave(lifetime), Reason::other_use) << other.op_name;
  }
}

TEST_F(UseOrderTest, FromBackwardOnAKernelIsAReaderUntilAForwardCallHasTheBuffer) {
  FieldUse accumulating = convolution;
  accumulating.direction = Direction::forward;
  learn({convolution, kernel, accumulating});
  EXPECT_EQ(order.reason_to_leave(lifetime), std::nullopt);
  EXPECT_THAT(roles(), ElementsAre(Role::convolution, Role::delicate));
  EXPECT_TRUE(readers()[1].may_test_signs);
}

TEST_F(UseOrderTest, InTheForwardPassAKernelMakesANewActivation) {
  for (int steps = 0; steps < 3; ++steps) {
    forward();
    EXPECT_FALSE(order.is_known(lifetime));
    position.enter_use(kernel.op_name);
    EXPECT_FALSE(use(kernel).has_ended);
    EXPECT_EQ(order.is_known(lifetime), steps == 2);
    other_layers();
    use(convolution);
    order.end(lifetime);
  }
  EXPECT_THAT(roles(), ElementsAre(Role::convolution));
}

TEST_F(UseOrderTest, AnActivationWithTooManyReadersToRememberIsLeftAlone) {
  for (int steps = 0; steps < 2; ++steps) {
    forward();
    other_layers();
    for (int uses = 0; uses < 1000; ++uses) use(convolution);
    EXPECT_LT(lifetime.uses.size(), 1000);
    order.end(lifetime);
  }
  EXPECT_EQ(order.reason_to_leave(lifetime), Reason::other_use);
}

TEST_F(UseOrderTest, AnActivationIsLongLivedAfterSixCallsOrAfterFourWithSixteenKernels) {
  const auto is_stored = [&](int calls, std::uint64_t kernels_each) {
    order = {};
    calls_between = calls - 1;
    kernels_a_call = kernels_each;
    learn({convolution});
    return order.reason_to_leave(lifetime) != Reason::short_lived;
  };
  EXPECT_TRUE(is_stored(6, 1));
  EXPECT_FALSE(is_stored(5, 3));
  EXPECT_TRUE(is_stored(4, 4));
  EXPECT_FALSE(is_stored(3, 100));
}

TEST_F(UseOrderTest, KernelsThatOnlyTheFirstStepsSawStillCount) {
  calls_between = 3;
  kernels_a_call = 4;
  step({convolution});
  kernels_a_call = 1;
  learn({convolution});
  EXPECT_EQ(order.reason_to_leave(lifetime), std::nullopt);
}

TEST_F(UseOrderTest, APrefetchComesOnceJustBeforeTheFirstReader) {
  learn({convolution, relu});
  order.schedule_prefetch(lifetime);
  EXPECT_THAT(other_layers(), ElementsAre(calls_between));
}

TEST_F(UseOrderTest, NothingIsPrefetchedThatWasUsedEarlyOrFreed) {
  learn({convolution});
  order.schedule_prefetch(lifetime);
  order.end(lifetime);
  EXPECT_THAT(other_layers(), IsEmpty());
  forward();
  order.schedule_prefetch(lifetime);
  use(copy);
  EXPECT_THAT(other_layers(), IsEmpty());
}

TEST_F(UseOrderTest, MemoryCanGoOnlyAfterTheLastUsualReader) {
  learn({convolution, relu});
  other_layers();
  use(convolution);
  EXPECT_FALSE(order.is_past_last_use(lifetime));
  use(relu);
  EXPECT_TRUE(order.is_past_last_use(lifetime));
}

TEST(LayerPosition, ASiteDependsOnlyOnTheCallsSinceTheLatestWeights) {
  const auto site_after = [](std::initializer_list<std::optional<std::uint64_t>> weights) {
    LayerPosition position;
    for (const auto& each : weights) position.enter({.op = "Layer", .weights = each});
    return position.current();
  };
  const Site site = site_after({first_weights, std::nullopt});
  EXPECT_EQ(site, site_after({second_weights, std::nullopt, first_weights, std::nullopt}));
  EXPECT_NE(site, site_after({second_weights, std::nullopt}));
  EXPECT_NE(site, site_after({first_weights, std::nullopt, std::nullopt}));
}

TEST(Learning, InferenceIsEarlyForFourPassesHoweverOftenALayerIsTried) {
  Learning learning;
  for (int pass = 1; pass <= 5; ++pass) {
    for (const std::uint64_t weights : {first_weights, first_weights, second_weights})
      learning.note_call({.weights = weights});
    EXPECT_EQ(learning.is_early(0), pass <= 4) << pass;
  }
}

TEST(Learning, KernelsAreRecordedUntilTheyRepeatInTheThirdStepOrLaterAndForEightAtMost) {
  Learning learning;
  learning.note_repeating_kernels(2);
  EXPECT_TRUE(learning.needs_kernels(8, 100));
  EXPECT_FALSE(learning.needs_kernels(9, 100));
  learning.note_repeating_kernels(3);
  EXPECT_FALSE(learning.needs_kernels(3, 100));
}

TEST(Learning, AnActivationIsIdleThreeCallsAfterItsLastUse) {
  Learning learning;
  const std::uint64_t used = learning.now();
  for (int calls = 1; calls <= 3; ++calls) {
    learning.note_call({});
    EXPECT_EQ(learning.is_idle_since(used), calls == 3);
  }
}

}  // namespace
}  // namespace comet
