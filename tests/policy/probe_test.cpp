#include <gmock/gmock.h>

#include <array>
#include <cstdint>
#include <map>
#include <set>
#include <string_view>
#include <utility>
#include <vector>

#include "policy/lean_loss.hpp"
#include "policy/probe/parameters.hpp"
#include "policy/probe/partial_passes.hpp"
#include "policy/probe/peak.hpp"
#include "policy/probe/perturbations.hpp"
#include "policy/probe/visits.hpp"

namespace comet {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using Way = Perturbation::Way;

constexpr Input data{};
constexpr std::uint64_t wide = 1U << 22;

Node node_of(std::string_view name, std::vector<Input> inputs = {}) {
  const Operator& op = find_operator(Vocabulary::autograd, name);
  return {.op = &op, .saves_tensors = op.saved.size() > 0, .inputs = std::move(inputs)};
}

/// A forward pass, written one node at a time.
class Forward {
 public:
  /// A later pass has other numbers for its nodes and leaves.
  explicit Forward(NodeNumber first_number = 0) : next_(first_number) {}

  Input parameter(std::uint64_t size = 100) {
    sizes_[next_] = size;
    return {Input::Kind::parameter, next_++};
  }
  Input add(const Node& node, PlaceId place = nowhere) {
    graph.add(next_, node);
    nodes_.push_back({next_, place});
    return {Input::Kind::node, next_++};
  }
  Input add(std::string_view name, std::vector<Input> inputs, PlaceId place = nowhere) {
    return add(node_of(name, std::move(inputs)), place);
  }
  Input linear(Input input, Input weight, PlaceId place = nowhere) {
    return add("Mm", {input, add("T", {weight})}, place);
  }
  [[nodiscard]] std::uint64_t name_of(Input leaf) const {
    return name_parameters(graph, nodes_, sizes_).at(leaf.node);
  }

  Graph graph{1000};

 private:
  NodeNumber next_;
  std::vector<PlacedNode> nodes_;
  std::map<NodeNumber, std::uint64_t> sizes_;
};

TEST(Interest, OnlyAMethodThatMeasuresNoiseNeedsTheGradientsBeforeASample) {
  constexpr Needs noise{.noise = true};
  constexpr Needs layers{.layers = true};
  EXPECT_EQ(interest_in(Pass::plain, noise), Interest::finiteness);
  EXPECT_EQ(interest_in(Pass::prelude, noise), Interest::gradients);
  EXPECT_EQ(interest_in(Pass::prelude, layers), Interest::finiteness);
  EXPECT_EQ(interest_in(Pass::sample, noise), Interest::noise);
  EXPECT_EQ(interest_in(Pass::sample, layers), Interest::layers);
}

TEST(Visits, OnlyReadersOfLeavesAreVisitedForGradients) {
  Forward pass;
  const Input cast = pass.add("ToCopy", {pass.parameter()});
  const Input layer = pass.linear(data, cast);
  const Input activation = pass.add("Gelu", {layer});
  EXPECT_EQ(visits_to(pass.graph, layer.node, Interest::gradients), Visits{.after = true});
  EXPECT_EQ(visits_to(pass.graph, activation.node, Interest::gradients), Visits{});
  EXPECT_EQ(visits_to(pass.graph, cast.node, Interest::gradients), Visits{});
}

TEST(Visits, NoiseIsFollowedThroughAllButRearrangementsAndCopiesOfLeaves) {
  Forward pass;
  const Input cast_weight = pass.add("ToCopy", {pass.parameter()});
  const Input layer = pass.linear(data, cast_weight);
  const Input view = pass.add("View", {layer});
  const Input cast = pass.add("ToCopy", {view});
  EXPECT_EQ(visits_to(pass.graph, cast_weight.node, Interest::noise), Visits{});
  EXPECT_EQ(visits_to(pass.graph, layer.node, Interest::noise), (Visits{true, true}));
  EXPECT_EQ(visits_to(pass.graph, layer.node, Interest::layers), Visits{.after = true});
  EXPECT_EQ(visits_to(pass.graph, view.node, Interest::noise), Visits{});
  EXPECT_EQ(visits_to(pass.graph, cast.node, Interest::noise), Visits{.after = true});
}

TEST(Visits, TheProgramsOwnCodeAndNodesThatWriteAreNotRunAgain) {
  Node custom = node_of("View");
  custom.is_custom = true;
  EXPECT_FALSE(may_run_again(custom));
  EXPECT_FALSE(only_rearranges(custom));
  EXPECT_FALSE(may_run_again(node_of("CudnnRnn")));
  EXPECT_TRUE(may_run_again(node_of("AnOperatorWithNoRow")));
}

TEST(EarliestLayer, IsReachedThroughSkipConnections) {
  Forward pass;
  const Input first = pass.linear(data, pass.parameter());
  const Input sum = pass.add("Add", {pass.linear(first, pass.parameter()), first});
  const Input loss = pass.add("Sum", {sum});
  const Route route = route_to_earliest_layer(pass.graph, std::array{loss.node}).value_or(Route{});
  EXPECT_THAT(route.hops, ElementsAre(Hop{loss.node, 0}, Hop{sum.node, 1}));
  EXPECT_EQ(route.end, first.node);
}

TEST(EarliestLayer, IsTheLastOneOnTheWayWhereTheGraphEndsEarly) {
  Forward pass;
  const Input oldest = pass.add("Relu", {{Input::Kind::node, 999}});
  const Input layer = pass.linear(oldest, pass.parameter());
  const Route route = route_to_earliest_layer(pass.graph, std::array{layer.node}).value_or(Route{});
  EXPECT_THAT(route.hops, IsEmpty());
  EXPECT_EQ(route.end, layer.node);
  EXPECT_FALSE(route_to_earliest_layer(pass.graph, std::array{oldest.node}));
  EXPECT_FALSE(route_to_earliest_layer(pass.graph, {}));
}

TEST(EarliestLayer, IsNotSoughtForEverWhereNumbersCollide) {
  Forward pass;
  const Input looped = pass.add("Relu", {{Input::Kind::node, 0}});
  EXPECT_FALSE(route_to_earliest_layer(pass.graph, std::array{looped.node}));
}

/// Of the weight and the bias of a layer at each place. A bias is added by a node that has no place.
std::vector<std::uint64_t> names_in(const std::vector<PlaceId>& places, NodeNumber first_number = 0) {
  Forward pass(first_number);
  std::vector<Input> parameters;
  Input value = data;
  for (const PlaceId place : places) {
    value = pass.linear(value, parameters.emplace_back(pass.parameter()), place);
    value = pass.add("Add", {value, parameters.emplace_back(pass.parameter())});
  }
  std::vector<std::uint64_t> names;
  names.reserve(parameters.size());
  for (const Input& parameter : parameters) names.push_back(pass.name_of(parameter));
  return names;
}

TEST(ParameterNames, HoldForACopyOfTheModel) { EXPECT_EQ(names_in({1, 2, 3}), names_in({1, 2, 3}, 101)); }

TEST(ParameterNames, HoldWhenALayerIsSkipped) {
  const auto all = names_in({1, 2, 3});
  EXPECT_THAT(names_in({1, 3}), ElementsAre(all[0], all[1], all[4], all[5]));
}

TEST(ParameterNames, DifferWithinALoopAndBetweenModels) {
  std::set<std::uint64_t> names;
  for (const auto& model : {names_in({1, 1, 1}), names_in({2, 3})}) names.insert(model.begin(), model.end());
  EXPECT_EQ(names.size(), 10U);
}

TEST(ParameterNames, OneThatIsReadBeforeAnyPlaceGoesByTheFirst) {
  const auto name_before = [](PlaceId place) {
    Forward pass;
    const Input offset = pass.parameter();
    pass.add("Gelu", {pass.add("Add", {data, offset})}, place);
    return pass.name_of(offset);
  };
  EXPECT_NE(name_before(1), name_before(2));
}

TEST(ParameterNames, ASharedWeightGoesByItsFirstReader) {
  Forward pass;
  const Input weight = pass.parameter();
  pass.linear(pass.linear(data, weight, 1), weight, 2);
  EXPECT_EQ(pass.name_of(weight), names_in({1}).front());
}

TEST(Coordinates, AreFewAndMeetEveryColumn) {
  EXPECT_EQ(coordinate_stride(4095), 1U);
  for (const std::uint64_t columns : {64U, 210U, 768U}) {
    const std::uint64_t size = 1024 * columns;
    std::vector<std::uint64_t> met;
    for (std::uint64_t index = 0; index < size; index += coordinate_stride(size))
      met.push_back(index % columns);
    EXPECT_LE(met.size(), 4096U);
    EXPECT_GE(met.size(), 3072U);
    EXPECT_EQ(std::set(met.begin(), met.end()).size(), columns);
  }
}

std::vector<Perturbation> perturbations(std::string_view name, const std::vector<VisitedField>& fields,
                                        bool has_weight_gradient = true) {
  const Node node = node_of(name);
  return perturbations_of({&node, fields, true, has_weight_gradient});
}

TEST(Perturbations, ALayersInputNeedsOnlyAWeightGradient) {
  const std::vector<VisitedField> fields{{"mat1", Role::linear, false, 7}, {"mat2", Role::weight, true, {}}};
  EXPECT_THAT(perturbations("Addmm", fields), ElementsAre(Perturbation{Way::weight_gradient, {0}, 2}));
  EXPECT_THAT(perturbations("Addmm", fields, false), ElementsAre(Perturbation{Way::rerun, {0}}));
}

TEST(Perturbations, AWeightOnTheLeftIsNoLayersInput) {
  const Node node = node_of("Mm");
  const std::array<VisitedField, 1> fields{{{"self", Role::weight, true, {}}}};
  EXPECT_FALSE(layer_input({&node, fields, true, true}));
}

TEST(Perturbations, AFactorsErrorGoesToTheOtherFactor) {
  EXPECT_THAT(perturbations("Mul", {{"other", Role::product, false, 7}, {"self", Role::product, false, 8}}),
              ElementsAre(Perturbation{Way::product, {0}, 0}, Perturbation{Way::product, {1}, 1}));
}

TEST(Perturbations, ViewsOfOneStorageArePerturbedTogether) {
  EXPECT_THAT(perturbations("Mul", {{"other", Role::product, false, 7}, {"self", Role::product, false, 7}}),
              ElementsAre(Perturbation{Way::rerun, {0, 1}}));
}

TEST(Perturbations, SpareWhatIsNotProbedAndWhatIsOnlyCompared) {
  EXPECT_THAT(perturbations("Gelu", {{"self", Role::smooth, false, {}}}), IsEmpty());
  EXPECT_THAT(perturbations("Relu", {{"result", Role::interval, false, 7}}), IsEmpty());
  EXPECT_THAT(perturbations("AvgPool2D", {{"self", Role::shape, false, 7}}), IsEmpty());
}

TEST(Normalisations, EachNamesItsInverseDeviation) {
  for (const Operator& op : operators()) {
    const Role role = op.role_of("input");
    EXPECT_EQ(role == Role::batch_norm || role == Role::layer_norm,
              !normalisation_fields(op).inverse_deviation.empty())
        << op.autograd;
  }
}

TEST(Normalisations, OnlyThoseThatCentreHaveAMean) {
  const auto centred = normalisation_fields(*node_of("NativeLayerNorm").op);
  const auto uncentred = normalisation_fields(*node_of("FusedRmsNorm").op);
  EXPECT_THAT((std::array{centred.mean, centred.inverse_deviation}), ElementsAre("result1", "result2"));
  EXPECT_THAT((std::array{uncentred.mean, uncentred.inverse_deviation}), ElementsAre("", "result1"));
}

TEST(Peak, OnlyAWideMatrixThatIsALeafIsTakenInParts) {
  Forward pass;
  const Node layer = node_of("Mm", {data, pass.add("T", {pass.parameter()})});
  EXPECT_EQ(weight_gradient_parts(pass.graph, layer, 2 * wide - 1), 1U);
  EXPECT_EQ(weight_gradient_parts(pass.graph, layer, 3 * wide), 3U);
  EXPECT_EQ(weight_gradient_parts(pass.graph, layer, 100 * wide), 16U);
  const Node derived = node_of("Mm", {data, pass.add("Tanh", {pass.parameter()})});
  EXPECT_EQ(weight_gradient_parts(pass.graph, derived, 3 * wide), 1U);
  EXPECT_EQ(weight_gradient_parts(pass.graph, node_of("Convolution", {data, pass.parameter()}), 3 * wide),
            1U);
}

TEST(PartialPasses, AWeightPassStartsWithinAnInputPass) {
  Graph graph(16);
  for (const NodeNumber first : {0U, 4U}) {  // Two micro-batches.
    graph.add(first, node_of("Tanh", {{Input::Kind::leaf, 10}}));
    graph.add(first + 1, node_of("Mm", {{Input::Kind::node, first}, {Input::Kind::parameter, 11}}));
    graph.add(first + 2, node_of("Tanh", {{Input::Kind::node, first + 1}}));
  }
  using Numbers = std::vector<NodeNumber>;
  EXPECT_THAT(nodes_that_run(graph, Numbers{0, 1, 2}, {11}), ElementsAre(1, 2));
  SplitPasses passes;
  passes.note_input_pass(graph, Numbers{6});
  EXPECT_TRUE(passes.were_run(Numbers{5}));
  EXPECT_FALSE(passes.were_run(Numbers{1}));
  EXPECT_FALSE(passes.were_run(Numbers{7}));
}

TEST(LeanLoss, OnlyLargeLogitsAreCutIntoBlocksThatKeepTheirRowsAlignment) {
  EXPECT_EQ(rows_in_loss_block({.rows = 1023, .classes = 50257, .value_size = 4}), 24U);
  EXPECT_EQ(rows_in_loss_block({.rows = 1023, .classes = 50257, .value_size = 4, .is_queued = true}), 56U);
  EXPECT_FALSE(rows_in_loss_block({.rows = 256, .classes = 1000, .value_size = 4}));
  EXPECT_EQ(rows_in_loss_block({.rows = 512, .classes = 1000, .value_size = 4}), 64U);
  EXPECT_FALSE(rows_in_loss_block({.rows = 512, .classes = 1000, .value_size = 4, .is_queued = true}));
  EXPECT_FALSE(rows_in_loss_block({.rows = 1 << 20, .classes = 10, .value_size = 4}));
  EXPECT_FALSE(
      rows_in_loss_block({.rows = 8192, .classes = 8192, .value_size = 4, .has_class_weights = true}));
}

TEST(Peak, OnlyTheWidestErrorsAreNarrowed) {
  ErrorSizes sizes;
  EXPECT_FALSE(sizes.should_wait_as_bytes({wide / 4 - 1}));
  EXPECT_TRUE(sizes.should_wait_as_bytes({wide / 4}));
  EXPECT_TRUE(sizes.is_among_widest(wide));
  sizes.note({4 * wide});
  EXPECT_FALSE(sizes.should_wait_as_bytes({wide / 2}));
  EXPECT_TRUE(sizes.should_wait_as_bytes({wide}));
  EXPECT_FALSE(sizes.is_among_widest(wide));
}

TEST(Peak, AConvolutionThatWidensAnErrorIsRunInPartsOnTheHostAlone) {
  const ErrorSizes sizes;
  const Node convolution = node_of("Convolution");
  EXPECT_EQ(sizes.parts_to_carry(convolution, {wide / 4, true}, wide), 4U);
  EXPECT_EQ(sizes.parts_to_carry(convolution, {wide / 4, true, true}, wide), 1U);
  EXPECT_EQ(sizes.parts_to_carry(convolution, {wide, true}, wide), 1U);
  EXPECT_EQ(sizes.parts_to_carry(convolution, {wide / 8, true}, wide / 2), 1U);
  EXPECT_EQ(sizes.parts_to_carry(node_of("Mm"), {wide / 4, true}, wide), 1U);
}

}  // namespace
}  // namespace comet
