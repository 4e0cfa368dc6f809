// How a probe runs a compiled backward graph.
#include <gmock/gmock.h>

#include <functional>

#include "policy/compiled/probe_plan.hpp"
#include "tests/policy/tracer.hpp"

namespace comet::compiled {
namespace {

using enum Carry::Method;
using testing::ElementsAre;
using testing::FieldsAre;
using testing::IsEmpty;
using testing::Optional;

class CompiledProbe : public testing::Test {
 protected:
  NodeNumber sum(NodeNumber operand, const std::vector<double>& dimensions,
                 const std::vector<std::int64_t>& shape) {
    return graph.call("sum", {operand, {"dim", dimensions}}, floats(shape));
  }

  [[nodiscard]] std::vector<NodeList> nodes_of_steps() const {
    std::vector<NodeList> steps;
    for (const Step& step : divide_into_steps(graph.returning({}))) {
      steps.emplace_back();
      for (const Call& call : step.calls) steps.back().push_back(call.node);
    }
    return steps;
  }

  Tracer graph;
  NodeNumber x = graph.input("x"), gradient = graph.input("tangents_1");
};

TEST_F(CompiledProbe, ElementwiseOperatorsAndSumsAreOneStepThatDropsItsIntermediates) {
  const NodeNumber product = graph.pointwise("mul", {x, gradient});
  const NodeNumber rows = sum(product, {-1}, {1024, 1});
  const NodeNumber means = graph.pointwise("div", {rows, 256.0}, floats({1024, 1}));
  const NodeNumber centred = graph.pointwise("sub", {product, means});
  const NodeNumber columns = sum(centred, {0}, {256});
  const auto steps = divide_into_steps(graph.returning({centred, columns}));
  ASSERT_EQ(steps.size(), 1);
  EXPECT_THAT(steps[0].inputs, ElementsAre(x, gradient));
  EXPECT_THAT(steps[0].results, ElementsAre(centred, columns));
  EXPECT_THAT(steps[0].calls[1].dropped, IsEmpty());
  EXPECT_THAT(steps[0].calls[3].dropped, ElementsAre(product, means));
  EXPECT_THAT(steps[0].calls[4].dropped, IsEmpty());
  // The run reads its sum over columns, so only rows can be sliced. The last result is summed over those.
  EXPECT_THAT(steps[0].axes, ElementsAre(FieldsAre(0, ElementsAre(Optional(0), std::nullopt))));
}

TEST_F(CompiledProbe, ADimensionMovesInASumThatRemovesEarlierOnes) {
  const auto steps = divide_into_steps(graph.returning({sum(x, {0}, {256})}));
  EXPECT_THAT(steps.at(0).axes.at(1), FieldsAre(1, ElementsAre(Optional(0))));
}

TEST_F(CompiledProbe, ARunEndsWhereNoDimensionIsLeftToSlice) {
  const NodeNumber rows = sum(x, {1}, {1024, 1});
  const NodeNumber columns = sum(x, {0}, {1, 256});
  const NodeNumber first = graph.pointwise("sub", {x, rows});
  const NodeNumber second = graph.pointwise("sub", {first, columns});
  EXPECT_THAT(nodes_of_steps(), ElementsAre(NodeList{rows, columns, first}, NodeList{second}));
}

TEST_F(CompiledProbe, SizesThatWereEqualOnlyWhileTracingAreNotFused) {
  TracedTensor symbolic = floats();
  symbolic.size_names[0] = "s0";
  const NodeNumber fixed = graph.pointwise("neg", {x});
  const NodeNumber varying = graph.pointwise("neg", {gradient}, symbolic);
  EXPECT_THAT(nodes_of_steps(), ElementsAre(NodeList{fixed}, NodeList{varying}));
}

TEST_F(CompiledProbe, WhatTakesNoRoomGoesBeforeARunAndALargeProductEndsIt) {
  const NodeNumber scale = graph.input("scale", floats({256}));
  const NodeNumber begun = graph.ours("begin_backward", {x});
  const NodeNumber first = graph.pointwise("neg", {gradient});
  const NodeNumber restored = graph.ours("unpack", {x, begun});
  const NodeNumber viewed = graph.view("permute", {x});
  const NodeNumber small = graph.pointwise("neg", {scale}, floats({256}));
  const NodeNumber second = graph.pointwise("mul", {first, restored});
  const NodeNumber product = graph.call("mm", {x, x});
  const NodeNumber third = graph.pointwise("neg", {second});
  EXPECT_THAT(nodes_of_steps(), ElementsAre(NodeList{restored}, NodeList{viewed}, NodeList{small},
                                            NodeList{first, second}, NodeList{product}, NodeList{third}));
}

TEST_F(CompiledProbe, SeveralResultsAreTakenApartInTheStepThatComputesThem) {
  const NodeNumber both = graph.call("convolution_backward", {gradient, x}, std::nullopt);
  const NodeNumber first = graph.part(both, 0);
  const NodeNumber between = graph.call("mm", {first, x});
  const NodeNumber second = graph.part(both, 1);
  EXPECT_THAT(nodes_of_steps(), ElementsAre(NodeList{both, first, second}, NodeList{between}));
}

TEST_F(CompiledProbe, AViewOfAnotherShapeIsRunAsAReshapeButNotOneOfAnotherType) {
  graph.view("view", {x, {"size", std::vector{-1.0}}});
  graph.view("view", {x, {"dtype", std::vector<double>{}}});
  const auto steps = divide_into_steps(graph.returning({}));
  EXPECT_TRUE(steps.at(0).calls[0].as_reshape);
  EXPECT_FALSE(steps.at(1).calls[0].as_reshape);
}

TEST(CompiledSlices, TheyCoverTheOutermostDimensionThatIsLongEnough) {
  const auto slices = [](const std::vector<std::int64_t>& shape, const std::vector<std::size_t>& dimensions) {
    return choose_slices(shape, dimensions);
  };
  EXPECT_THAT(slices({3, 11, 1 << 16}, {0, 1, 2}),
              Optional(FieldsAre(1, ElementsAre(0, 1, 2, 4, 5, 6, 8, 9, 11))));
  EXPECT_THAT(slices({3, 2, 1 << 16}, {1, 0}), Optional(FieldsAre(0, ElementsAre(0, 1, 2, 3))));
  EXPECT_THAT(slices({256, 256}, {1, 0}), Optional(FieldsAre(1, ElementsAre(0, 128, 256))));
  EXPECT_FALSE(slices({255, 256}, {0, 1}));
  EXPECT_FALSE(slices({1024, 1024}, {}));
}

TEST_F(CompiledProbe, AnErrorIsCarriedInTheCheapestWayThatIsRightAndDroppedAfterItsLastReader) {
  const NodeNumber restored = graph.ours("unpack", {x});
  const NodeNumber viewed = graph.view("permute", {restored});
  const NodeNumber product = graph.call("bmm", {gradient, viewed});
  const NodeNumber square = graph.call("bmm", {restored, restored});
  const NodeNumber unaffected = graph.pointwise("neg", {gradient});
  const NodeNumber total = graph.pointwise("add", {product, square});
  const auto plan = plan_probe(graph.returning({total, unaffected}));
  ASSERT_EQ(plan.size(), 5);
  EXPECT_TRUE(plan[0].unpacks);
  EXPECT_THAT(plan[1].carries, ElementsAre(FieldsAre(restored, view, false, NodeList{viewed})));
  EXPECT_THAT(plan[2].carries, ElementsAre(FieldsAre(viewed, linear, true, NodeList{product})));
  EXPECT_THAT(plan[3].carries, ElementsAre(FieldsAre(restored, difference, true, NodeList{square})));
  EXPECT_THAT(plan[4].carries.at(0), FieldsAre(product, difference, true, NodeList{total}));
  EXPECT_THAT(plan[1].dropped, IsEmpty());
  EXPECT_THAT(plan[3].dropped, ElementsAre(restored));
  EXPECT_THAT(plan[4].dropped, ElementsAre(gradient, product, square, unaffected, total));
}

TEST_F(CompiledProbe, AnErrorGoesToEachEdgeThatItsNodeIsReturnedFor) {
  const NodeNumber result = graph.pointwise("neg", {gradient});
  const Given none{"", std::vector<double>{}};
  const auto plan = plan_probe(graph.returning({none, gradient, result, none, result}));
  EXPECT_THAT(plan.at(0).gradients, ElementsAre(FieldsAre(result, 1), FieldsAre(result, 2)));
}

TEST_F(CompiledProbe, AWeightGradientIsALayersResultThatIsOnlyCopiedBeforeItIsReturned) {
  const NodeNumber product = graph.call("mm", {gradient, x});
  const NodeNumber transposed = graph.view("permute", {product});
  const NodeNumber both = graph.call("convolution_backward", {gradient, x}, std::nullopt);
  const NodeNumber of_input = graph.part(both, 0);
  const NodeNumber of_weight = graph.part(both, 1);
  const NodeNumber batched = graph.call("bmm", {gradient, x});
  const NodeNumber negated = graph.pointwise("neg", {graph.call("mm", {gradient, x})});
  const auto plan = plan_probe(graph.returning({of_input, of_weight, transposed, batched, negated}));
  EXPECT_THAT(plan.at(0).weight_gradient, Optional(FieldsAre(FieldsAre(product, 2), false)));
  EXPECT_THAT(plan.at(2).weight_gradient, Optional(FieldsAre(FieldsAre(of_weight, 1), true)));
  for (const std::size_t other : {1, 3, 4, 5}) EXPECT_FALSE(plan.at(other).weight_gradient) << other;
}

TEST_F(CompiledProbe, AGraphThatWouldLeaveATraceIsNotRun) {
  const auto is_run = [&](
                          const char* name, const std::function<void(TracedNode&)>& change = [](auto&) {}) {
    Tracer changed = graph;
    change(changed[changed.call(name, {x})]);
    return !plan_probe(changed.returning({})).empty();
  };
  const auto draws = [](TracedNode& node) { node.is_random = true; };
  EXPECT_TRUE(is_run("neg"));
  EXPECT_TRUE(is_run("_scaled_dot_product_flash_attention_backward", draws));
  EXPECT_TRUE(is_run("attention_backward", [](TracedNode& node) { node.library = "libcomet"; }));
  EXPECT_FALSE(is_run("rand_like", draws));
  EXPECT_FALSE(is_run("inductor_random"));
  EXPECT_FALSE(is_run("_scaled_dot_product_cudnn_attention_backward"));
  EXPECT_FALSE(is_run("mkldnn_rnn_layer_backward"));
  EXPECT_FALSE(is_run("copy_", [](TracedNode& node) { node.writes_to_input = true; }));
  EXPECT_FALSE(is_run("all_reduce", [](TracedNode& node) { node.library = "_c10d_functional"; }));
  EXPECT_FALSE(is_run("cond", [](TracedNode& node) { node.kind = TracedNode::Kind::function_call; }));
  EXPECT_FALSE(is_run("", [](TracedNode& node) { node.kind = TracedNode::Kind::other; }));
}

}  // namespace
}  // namespace comet::compiled
