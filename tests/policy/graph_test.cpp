// What a graph answers about roles, weights and checkpointed regions.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>

#include "policy/graph/readers.hpp"
#include "policy/graph/weights.hpp"
#include "tests/policy/graph_builder.hpp"

namespace comet::test {
namespace {

using testing::ElementsAre;

constexpr std::array<std::int64_t, 4> image_shape{8, 16, 10, 12};
constexpr std::array<std::int64_t, 4> channels_first{1920, 120, 12, 1};
constexpr std::array<std::int64_t, 4> channels_last{1920, 1, 192, 16};

SavedField field_named(std::string_view name) { return {name, image_shape, channels_first}; }

class Questions : public testing::Test {
 protected:
  Reader reader(const Input& node, const SavedField& field) const {
    return reader_of(add.graph, add[node], field, std::array{field_named("self"), field});
  }
  Role role(const Input& node, std::string_view field) const { return reader(node, field_named(field)).role; }
  Role in_region(const Input& node) const { return checkpoint_role_for(add.graph, add[node]); }

  GraphBuilder add;
};

TEST(Graph, ANewNodeTakesTheRoomOfOneThatIsItsCapacityOlder) {
  Graph graph(4);
  for (NodeNumber each = 0; each < 6; ++each) graph.add(each, node_of("Relu", {leaf}));
  EXPECT_EQ(graph.find(NodeNumber{1}), nullptr);
  EXPECT_NE(graph.find(NodeNumber{2}), nullptr);
  EXPECT_NE(graph.find(NodeNumber{5}), nullptr);
  EXPECT_EQ(graph.find(NodeNumber{6}), nullptr);
}

TEST_F(Questions, ACastOfATransposedWeightIsStillThatWeight) {
  EXPECT_EQ(add.graph.origin_of(add("ToCopy", {add("T", {parameter})})), parameter);
  const Input scaled = add("Mul", {parameter, constant});
  EXPECT_EQ(add.graph.origin_of(add("T", {scaled})), scaled);
}

TEST_F(Questions, AConvolutionReadsItsInputsValuesOnlyForItsWeight) {
  EXPECT_EQ(role(add("Convolution", {leaf, parameter}), "input"), Role::convolution);
  EXPECT_EQ(role(add("Convolution", {leaf, constant}), "input"), Role::shape);
}

TEST_F(Questions, ALayersChannelsFollowItsLayout) {
  const Input layer = add("Convolution", {leaf, parameter});
  const Reader first = reader(layer, {"input", image_shape, channels_first});
  const Reader last = reader(layer, {"input", image_shape, channels_last});
  EXPECT_THAT((std::array{first.channels, first.channel_inner, first.row_length}), ElementsAre(16, 120, 12));
  EXPECT_THAT((std::array{last.channels, last.channel_inner, last.row_length}), ElementsAre(16, 1, 16));
}

TEST_F(Questions, ACopyOfAWeightIsAWeightInAnyField) {
  EXPECT_EQ(reader(add("Mm", {leaf, leaf}), {"self", image_shape, channels_first, true}).role, Role::weight);
}

TEST_F(Questions, APowersRoleFollowsItsExponent) {
  EXPECT_EQ(role(add("Pow", {leaf}, {number(3)}), "self"), Role::smooth);
  EXPECT_EQ(role(add("Pow", {leaf}, {number(0.5)}), "self"), Role::pointwise);
  EXPECT_EQ(role(add("Pow", {leaf}, {number(-2)}), "self"), Role::pointwise);
  EXPECT_EQ(role(add("Pow", {leaf, leaf}, {std::nullopt}), "self"), Role::delicate);
}

TEST_F(Questions, ATanhAfterAProductIsExact) {
  EXPECT_EQ(role(add("Tanh", {add("Addmm", {parameter, leaf, parameter})}), "result"), Role::smooth);
  EXPECT_EQ(role(add("Tanh", {add("Mul", {leaf, constant})}), "result"), Role::delicate);
}

TEST_F(Questions, AnIntervalNeedsLimitsThatNoRoundingMoves) {
  const Reader six = reader(add("Hardtanh", {leaf}, {number(0), number(6)}), field_named("self"));
  EXPECT_EQ(six.role, Role::interval);
  EXPECT_EQ(six.interval, (Interval{0, 6, 3, 0}));
  EXPECT_EQ(role(add("Hardtanh", {leaf}, {number(0), number(0.3)}), "self"), Role::delicate);
}

TEST_F(Questions, APoolWithNoStrideStepsByItsKernel) {
  const Input pool = add("MaxPool2DWithIndices", {leaf}, {Setting{2, 3}, std::nullopt, number(1), number(1)});
  const Reader indices = reader(pool, {"result1", image_shape, channels_last});
  EXPECT_EQ(indices.role, Role::window_index);
  EXPECT_EQ(indices.window, (Window{12, 16, {10, 12}, {2, 3}, {2, 3}, {1, 1}, {1, 1}}));
}

TEST_F(Questions, WritingIsAFactApartFromTheRole) {
  const Reader mask = reader(add("Where", {leaf, leaf}), field_named("condition"));
  const Reader reserve = reader(add("CudnnRnn", {leaf}), field_named("result3"));
  EXPECT_EQ(mask.role, reserve.role);
  EXPECT_FALSE(mask.may_write);
  EXPECT_TRUE(reserve.may_write);
}

TEST_F(Questions, WhatIsComputedFromParametersAloneIsAWeight) {
  const Input adapter = add("Mul", {add("Mm", {parameter, parameter}), constant});
  EXPECT_TRUE(is_made_of_weights(add.graph, add("Add", {constant, adapter})));
  EXPECT_TRUE(is_made_of_weights(add.graph, add("Index", {add("Cat", {parameter, parameter})})));
  EXPECT_FALSE(is_made_of_weights(add.graph, add("Mm", {constant, parameter})));
  EXPECT_FALSE(is_made_of_weights(add.graph, add("Add", {add("Embedding", {parameter}), parameter})));
  EXPECT_FALSE(is_made_of_weights(add.graph, add("Mul", {leaf, parameter})));
}

TEST_F(Questions, DataThatWasOnlyAddedToAParameterSoonCountsAsAnActivation) {
  Input hidden = add("Add", {constant, parameter});
  for (int layer = 0; layer < 3; ++layer) hidden = add("Mm", {hidden, parameter});
  EXPECT_FALSE(is_made_of_weights(add.graph, hidden));
}

TEST_F(Questions, AConstantIsAWeightBesideAnActivationAndTheBatchBesideAWeight) {
  const SavedField constant_self{"self", image_shape, channels_first, false, true};
  EXPECT_EQ(reader(add("Bmm", {constant, add("Relu", {leaf})}), constant_self).role, Role::weight);
  EXPECT_EQ(reader(add("Mm", {constant, add("T", {parameter})}), constant_self).role, Role::linear);
}

TEST_F(Questions, ARootOfSquaresCannotReachItsPoleButOneOfADifferenceCan) {
  const Input squares = add("Add", {add("Mean", {add("Pow", {leaf}, {number(2)})}), constant});
  EXPECT_EQ(in_region(add("Rsqrt", {squares})), Role::checkpoint);
  EXPECT_EQ(in_region(add("Rsqrt", {add("Sub", {squares, constant})})), Role::delicate);
  EXPECT_EQ(in_region(add("Rsqrt", {add("Pow", {leaf}, {number(3)})})), Role::delicate);
}

TEST_F(Questions, ARegionIsAsStrictAsWhatItsNodesDo) {
  EXPECT_EQ(in_region(add("Gelu", {leaf})), Role::checkpoint);
  EXPECT_EQ(in_region(add("Add", {leaf, leaf})), Role::checkpoint);
  for (const char* kinked : {"Relu", "MaxPool2DWithIndices", "MaxPool3DWithIndices", "AdaptiveMaxPool2D"}) {
    EXPECT_EQ(in_region(add(kinked, {leaf})), Role::checkpoint_kinked) << kinked;
  }
  EXPECT_EQ(in_region(add("Topk", {leaf})), Role::delicate);
  EXPECT_EQ(in_region(add("Clamp", {leaf})), Role::delicate);
}

}  // namespace
}  // namespace comet::test
