// What is stored of a compiled graph's saved tensors, in which roles, and which masks are saved for it.
#include <gmock/gmock.h>

#include <functional>
#include <stdexcept>

#include "policy/compiled/masks.hpp"
#include "policy/compiled/roles.hpp"
#include "policy/compiled/storage.hpp"
#include "tests/policy/tracer.hpp"

namespace comet::compiled {
namespace {

using enum Role;
using testing::ElementsAre;
using testing::IsEmpty;

/// A pair of graphs that a test fills in.
struct Model {
  Tracer forward, backward;
  NodeNumber weights = forward.input("primals_1"), batch = forward.input("primals_2");
  NodeNumber gradient = backward.input("tangents_1");
  Tracer::Arguments results{forward.call("mm", {batch, weights})};

  /// Returns its placeholder.
  NodeNumber save(NodeNumber node) {
    results.emplace_back(node);
    return backward.input(forward[node].label, *forward[node].tensor);
  }
  /// Saves it for one reader that bears an error.
  void save_for_product(NodeNumber node) { backward.call("bmm", {gradient, save(node)}); }
  NodeNumber layer(const TracedTensor& result = floats()) {
    return forward.call("mm", {batch, weights}, result);
  }

  [[nodiscard]] GraphPair graphs() const { return {forward.returning(results), backward.returning({}), 1}; }
  [[nodiscard]] std::vector<StoredTensor> stored() const { return tensors_to_store(graphs(), {0}); }
  [[nodiscard]] NodeList stored_nodes() const {
    NodeList nodes;
    for (const StoredTensor& each : stored()) nodes.push_back(each.node);
    return nodes;
  }
};

using Formula = std::function<void(Tracer& graph, NodeNumber saved, NodeNumber gradient)>;
using Roles = std::vector<Role>;

const Roles exact;

/// Of the result of `producer`, which a backward formula reads.
Roles roles_in(const Formula& formula, const std::string& producer = "mm") {
  Model model;
  formula(model.backward, model.save(model.forward.call(producer, {model.batch})), model.gradient);
  Roles roles;
  for (const StoredTensor& stored : model.stored()) {
    for (const NamedReader& reader : stored.readers) roles.push_back(reader.role);
  }
  return roles;
}

/// The saved tensor is the second argument, after the gradient.
Roles roles_as(const std::string& reader, const char* argument, const std::string& producer = "mm") {
  return roles_in(
      [&](Tracer& graph, auto x, auto slope) {
        graph.call(reader, {slope, {argument, x}});
      },
      producer);
}

Formula power(double exponent) {
  return [=](Tracer& graph, auto x, auto) {
    graph.pointwise("pow", {x, {"exponent", std::vector{exponent}}});
  };
}

TEST(CompiledRoles, APlainOperatorGivesItsOperandsOneRole) {
  EXPECT_EQ(roles_as("mm", "mat2"), Roles{linear});
  EXPECT_EQ(roles_as("bmm", "mat2"), Roles{product});
  EXPECT_EQ(roles_as("mul", "other"), Roles{smooth});
  EXPECT_EQ(roles_as("sym_size", "self"), Roles{shape});
  EXPECT_EQ(roles_as("hypot", "other"), Roles{unknown});
  EXPECT_EQ(roles_as("relu", "self"), Roles{unknown}) << "computed again, it reads more than signs";
}

TEST(CompiledRoles, ABackwardFormulaGivesEachArgumentItsFieldsRole) {
  EXPECT_EQ(roles_as("convolution_backward", "input"), Roles{convolution});
  EXPECT_EQ(roles_as("convolution_backward", "weight"), Roles{unknown});
  EXPECT_EQ(roles_as("avg_pool2d_backward", "self"), Roles{shape});
  EXPECT_EQ(roles_as("_scaled_dot_product_flash_attention_backward", "out"), Roles{attention});
  EXPECT_EQ(roles_as("_scaled_dot_product_flash_attention_backward", "logsumexp"), exact);
  EXPECT_EQ(roles_as("unheard_of_backward", "self"), Roles{unknown});
}

TEST(CompiledRoles, TheScriptsOwnOperatorIsNotTakenForATens) {
  const auto own = [](Tracer& graph, auto x, auto slope) {
    graph[graph.call("mm", {slope, x})].library = "own";
  };
  EXPECT_EQ(roles_in(own), Roles{unknown});
}

TEST(CompiledRoles, TheProducerMayChangeTheRole) {
  EXPECT_EQ(roles_as("sub", "other", "convolution"), Roles{batch_norm});
  EXPECT_EQ(roles_as("sub", "other"), Roles{smooth});
  for (const char* producer : {"div", "exp", "rsqrt"}) {
    EXPECT_EQ(roles_as("mul", "other", producer), Roles{pointwise}) << producer;
  }
}

TEST(CompiledRoles, ATanhAfterAProductIsExact) {
  Model model;
  const NodeNumber cast =
      model.forward.call("_to_copy", {model.forward.pointwise("mul", {model.batch, 0.8})});
  const NodeNumber plain = model.forward.pointwise("tanh", {model.layer()});
  model.save_for_product(model.forward.pointwise("tanh", {cast}));
  model.save_for_product(plain);
  EXPECT_THAT(model.stored_nodes(), ElementsAre(plain));
}

TEST(CompiledRoles, OnlyATestAgainstZeroReadsSignsAlone) {
  for (const double limit : {0.0, 0.5}) {
    const Roles expected = limit == 0 ? Roles{interval} : exact;
    EXPECT_EQ(roles_in([&](Tracer& graph, auto x, auto) { graph.pointwise("le", {x, limit}); }), expected);
    const auto whole = [&](Tracer& graph, auto x, auto slope) {
      graph.call("threshold_backward", {slope, {"self", x}, limit});
    };
    EXPECT_EQ(roles_in(whole), expected);
  }
}

TEST(CompiledRoles, APoleAtZeroNeedsARelativeBoundAndAnotherExactValues) {
  EXPECT_EQ(roles_as("div", "other"), Roles{pointwise});
  EXPECT_EQ(roles_in([](Tracer& graph, auto x, auto) { graph.pointwise("div", {x, 3.0}); }), Roles{smooth});
  EXPECT_EQ(roles_in([](Tracer& graph, auto x, auto) { graph.pointwise("log1p", {x}); }), exact);
  for (const double whole : {0, 1, 2, 3}) EXPECT_EQ(roles_in(power(whole)), Roles{smooth}) << whole;
  for (const double other : {-1.0, 0.5, 2.5}) EXPECT_EQ(roles_in(power(other)), Roles{pointwise}) << other;
}

TEST(CompiledRoles, ReadersAreFoundThroughCopiesButNotThroughAsStridedOrLists) {
  const auto through = [](const char* view) {
    return roles_in([=](Tracer& graph, auto x, auto slope) {
      graph.call("mm", {slope, graph.call("convert_element_type", {graph.view(view, {x})})});
    });
  };
  EXPECT_EQ(through("permute"), Roles{linear});
  EXPECT_EQ(through("as_strided"), exact);
  EXPECT_EQ(roles_in([](Tracer& graph, auto x, auto) { graph[graph.call("cat", {})].sources = {x}; }), exact);
}

/// Whether the saved tensor stays exact if these operators are applied to it in turn, with a constant.
bool is_amplified_by(std::initializer_list<const char*> names, double constant = 2) {
  const auto chain = [&](Tracer& graph, NodeNumber x, auto) {
    for (const char* name : names) x = graph.pointwise(name, {x, {"exponent", std::vector{constant}}});
  };
  return roles_in(chain) == exact;
}

TEST(CompiledHazards, AValueThatIsComputedAgainMustNotMeetAThreshold) {
  EXPECT_TRUE(is_amplified_by({"add", "le"}, 0));
  const auto of_gradient = [](Tracer& graph, auto x, auto slope) {
    graph.pointwise("le", {graph.pointwise("mul", {slope, x}), 0.0});
  };
  EXPECT_EQ(roles_in(of_gradient), Roles{smooth});
}

TEST(CompiledHazards, OnlyWhatCannotCancelMayMeetAPole) {
  EXPECT_TRUE(is_amplified_by({"add", "sqrt"}));
  EXPECT_TRUE(is_amplified_by({"pow", "sub", "rsqrt"}));
  EXPECT_TRUE(is_amplified_by({"pow", "log"}, 3));
  EXPECT_FALSE(is_amplified_by({"pow", "mean", "add", "rsqrt"}));
  EXPECT_FALSE(is_amplified_by({"clone", "log"}));
  for (const double part : {0, 1}) {
    const auto statistic = [&](Tracer& graph, auto x, auto) {
      graph.pointwise("rsqrt", {graph.part(graph.call("var_mean", {x}, std::nullopt), part)});
    };
    EXPECT_EQ(roles_in(statistic), part == 0 ? Roles{unknown} : exact);
  }
}

TEST(CompiledHazards, LogitsAreExactButTheInputsOfASigmoidAndAGaussianAreNot) {
  EXPECT_TRUE(is_amplified_by({"mul", "sub", "exp", "mul"}));
  EXPECT_FALSE(is_amplified_by({"neg", "exp", "add"}, 1));
  const auto gaussian = [](Tracer& graph, auto x, auto slope) {
    graph.pointwise("mul", {slope, graph.pointwise("exp", {graph.pointwise("mul", {x, x})})});
  };
  EXPECT_EQ(roles_in(gaussian), Roles{smooth});
}

TEST(CompiledStorage, APlaceIsNamedForTheFirstReaderInEachRole) {
  Model model;
  const NodeNumber layer = model.layer();
  const NodeNumber x = model.save(model.forward.view("permute", {layer}));
  const NodeNumber first = model.backward.call("max_pool2d_with_indices_backward", {{"self", x}});
  model.backward.pointwise("mul", {model.gradient, x});
  model.backward.pointwise("add", {model.gradient, x});
  const StoredTensor stored = model.stored().at(0);
  EXPECT_THAT(stored.readers,
              ElementsAre(NamedReader{"MaxPool2DWithIndices", shape}, NamedReader{"Mul", smooth}));
  EXPECT_EQ(stored.producer, layer);
  EXPECT_EQ(stored.needed_at, first);
}

TEST(CompiledStorage, OnlyLargeActivationsThatBackwardAloneHoldsAreStored) {
  Model model;
  TracedTensor doubles = floats();
  doubles.dtype = "torch.float64";
  TracedTensor of_unknown_shape = floats();
  of_unknown_shape.shape_is_known = false;
  const NodeNumber large = model.layer(floats({128, 128}));
  const NodeNumber small = model.layer(floats({128, 127}));
  for (const NodeNumber node :
       {large, small, model.layer(doubles), model.layer(of_unknown_shape), model.batch,
        model.forward.call("clone", {model.batch}), model.forward.pointwise("mul", {model.weights, 2.0}),
        model.forward.view("t", {*model.results[0].node}),
        model.forward.view("expand", {model.layer(floats({256}))})}) {
    model.save_for_product(node);
  }
  model.save(model.layer());  // Nothing reads it.
  EXPECT_THAT(model.stored_nodes(), ElementsAre(large));
}

TEST(CompiledStorage, AMaskIsStoredExactly) {
  Model model;
  model.backward.pointwise("where",
                           {model.save(model.forward.pointwise("le", {model.batch, 0.0}, booleans()))});
  EXPECT_THAT(model.stored().at(0).readers, ElementsAre(NamedReader{"Where", delicate}));
}

/// Saves some of the thirds of one tensor.
struct Thirds : Model {
  NodeNumber base = layer(floats({3, 256, 256}));
  NodeList thirds;

  explicit Thirds(int count) {
    for (int index = 0; index < count; ++index) {
      thirds.push_back(forward.view("select", {base}, floats({256, 256})));
      save_for_product(thirds.back());
    }
  }
};

TEST(CompiledStorage, ViewsAreStoredAsTheirBaseOnlyIfTheyFillItAndCanBeMadeAgain) {
  Thirds all(3);
  EXPECT_THAT(all.stored_nodes(), ElementsAre(all.base));
  EXPECT_EQ(all.stored().at(0).views.size(), 3);
  all.forward[all.thirds[1]].tensor->layout_is_known = false;
  EXPECT_EQ(all.stored_nodes(), all.thirds);
  const Thirds two(2);
  EXPECT_EQ(two.stored_nodes(), two.thirds);
}

TEST(CompiledStorage, OneViewThatStaysKeepsTheOthers) {
  Thirds model(2);
  model.save_for_product(model.forward.view("select", {model.base}, floats({256})));
  EXPECT_THAT(model.stored(), IsEmpty());
}

TEST(CompiledMasks, AComparisonMovesWithItsRecipeAndFreesWhatOnlyItRead) {
  Model model;
  const NodeNumber x = model.save(model.layer());
  const NodeNumber last_saved = model.layer(floats({256}));
  const NodeNumber mean = model.save(last_saved);
  const NodeNumber centred = model.backward.pointwise("sub", {x, mean});
  const NodeNumber mask = model.backward.pointwise("le", {centred, 0.0}, booleans());
  model.backward.pointwise("where", {mask, x, model.gradient});
  const MaskPlan plan = plan_masks(model.graphs());
  ASSERT_EQ(plan.masks.size(), 1);
  EXPECT_THAT(plan.masks[0].recipe, ElementsAre(centred, mask));
  EXPECT_EQ(plan.masks[0].before, last_saved + 1);
  EXPECT_THAT(plan.unread, ElementsAre(mask, centred, mean));
}

TEST(CompiledMasks, AMaskOfAnInputIsComputedAfterTheLastInput) {
  Model model;
  model.backward.pointwise("ge", {model.save(model.weights), 6.0}, booleans());
  EXPECT_EQ(plan_masks(model.graphs()).masks.at(0).before, model.batch + 1);
}

TEST(CompiledMasks, SignsSmallMasksAndThoseThatNeedAGradientOrAProductStay) {
  Model model;
  Tracer& graph = model.backward;
  const NodeNumber x = model.save(model.layer());
  graph.pointwise("le", {graph.view("alias", {x}), 0.0}, booleans());
  graph.pointwise("le", {x, 1.0}, booleans({16}));
  graph.pointwise("le", {x, model.gradient}, booleans());
  graph.pointwise("le", {graph.call("mm", {x, x}), 1.0}, booleans());
  const MaskPlan plan = plan_masks(model.graphs());
  EXPECT_THAT(plan.masks, IsEmpty());
  EXPECT_THAT(plan.unread, IsEmpty());
}

TEST(TracedGraph, ADescriptionOutOfOrderIsRefused) {
  Tracer graph;
  graph.call("neg", {NodeNumber{1}});
  EXPECT_THROW((void)graph.returning({}), std::invalid_argument);
  EXPECT_THROW(TracedGraph({}), std::invalid_argument);
}

TEST(CompiledHazards, ASigmoidBeforeAPoleIsEndangeredButTheInputOfANormIsNot) {
  Tracer forward;
  const NodeNumber x = forward.input("x");
  const NodeNumber sigmoid = forward.pointwise("sigmoid", {x});
  const auto mean_of = [&](NodeNumber values) {
    return forward.call("mean", {values, Given("dim", std::vector<double>{-1})}, floats({1024, 1}));
  };
  const NodeNumber loss = forward.pointwise("log", {mean_of(sigmoid)});
  const NodeNumber norm = forward.pointwise(
      "rsqrt", {mean_of(forward.pointwise("pow", {x, Given("exponent", std::vector<double>{2})}))});
  EXPECT_EQ(endangered_values(forward.returning({loss, norm})), NodeSet{sigmoid});
}

}  // namespace
}  // namespace comet::compiled
