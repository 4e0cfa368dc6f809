// Where a graph, or a tensor's values, show that a bound could ruin the gradient.
#include "policy/graph/hazards.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <map>

#include "policy/graph/value_checks.hpp"
#include "tests/policy/graph_builder.hpp"

namespace comet::test {
namespace {

class Hazards : public testing::Test {
 protected:
  /// What the node `hazard` asks of the node `earlier`.
  Safeguard safeguard(const Input& earlier, const Input& hazard) const {
    Safeguard most = Safeguard::none;
    for (const Endangered& each : endangered_by(add.graph, hazard.node)) {
      if (each.node == earlier.node) most = std::max(most, each.safeguard);
    }
    return most;
  }

  Input square(const Input& input) { return add("Pow", {input}, {number(2)}); }

  Input mean(const Input& input, Reduction reduction) {
    const Input node = add("Mean", {input});
    add.graph.find(node.node)->reduction = reduction;
    return node;
  }

  GraphBuilder add;
  const Input layer = add("Mm", {leaf, parameter});
  const Input sigmoid = add("Sigmoid", {layer});
};

TEST_F(Hazards, APoleReachesBackThroughAnyChainToTheLastLayer) {
  Input chain = mean(add("MaxPool2DWithIndices", {sigmoid}), {1000, true});
  for (int link = 0; link < 100; ++link) chain = add(link % 2 == 0 ? "Flip" : "Rsub", {chain});
  EXPECT_EQ(safeguard(sigmoid, add("Log", {chain})), Safeguard::exact);
  EXPECT_EQ(safeguard(layer, add("Log", {sigmoid})), Safeguard::until_measured);
  EXPECT_EQ(safeguard(sigmoid, add("Log", {add("Mm", {sigmoid, parameter})})), Safeguard::none);
  EXPECT_EQ(safeguard(sigmoid, square(sigmoid)), Safeguard::none);
}

TEST_F(Hazards, AFilterBankPassesAPoleOnOnlyToPositiveValues) {
  const Input power = square(layer);
  const Input signed_values = add("Gelu", {layer});
  EXPECT_EQ(safeguard(power, add("Log", {add("Mm", {constant, power})})), Safeguard::exact);
  EXPECT_EQ(safeguard(signed_values, add("Log", {add("Mm", {signed_values, constant})})), Safeguard::none);
}

TEST_F(Hazards, SquaresAreSafeUnderARootOnlyInALongSumOverRows) {
  const Input squares = square(layer);
  const auto under_root = [&](Reduction reduction) {
    return safeguard(squares, add("Rsqrt", {add("Add", {mean(squares, reduction), constant})}));
  };
  EXPECT_EQ(under_root({256, true}), Safeguard::none);
  EXPECT_EQ(under_root({2, true}), Safeguard::exact);
  EXPECT_EQ(under_root({256, false}), Safeguard::exact);
  EXPECT_EQ(safeguard(sigmoid, add("Log", {mean(square(add("Rsub", {sigmoid})), {256, true})})),
            Safeguard::exact);
}

TEST_F(Hazards, AFactorThatSpansMagnitudesEndangersTheOtherUnlessItIsOneForEachRow) {
  const Input squares = square(layer);
  const Input scaled = add("Mul", {squares, add("Neg", {add("Exp", {layer})})});
  EXPECT_EQ(safeguard(squares, scaled), Safeguard::exact);
  EXPECT_EQ(safeguard(scaled, scaled), Safeguard::exact);
  EXPECT_EQ(safeguard(squares, add("Div", {squares, add("Softplus", {layer})})), Safeguard::exact);
  EXPECT_EQ(safeguard(squares, add("Div", {squares, constant})), Safeguard::none);
  EXPECT_EQ(safeguard(squares, add("Mul", {squares, sigmoid})), Safeguard::none);
  add.graph.find(scaled.node)->broadcasts = true;
  EXPECT_EQ(safeguard(squares, scaled), Safeguard::none);
}

TEST_F(Hazards, ADifferenceEndangersWhatLiesBetweenItAndASharedValue) {
  const Input tanh = add("Tanh", {sigmoid});
  const Input difference = add("Sub", {sigmoid, tanh});
  EXPECT_EQ(safeguard(tanh, difference), Safeguard::exact);
  EXPECT_EQ(safeguard(sigmoid, difference), Safeguard::none);
  EXPECT_EQ(safeguard(tanh, add("Add", {sigmoid, add("Neg", {tanh})})), Safeguard::exact);
  EXPECT_EQ(safeguard(tanh, add("Sub", {tanh, add("Mm", {leaf, parameter})})), Safeguard::none);
}

TEST_F(Hazards, WhatFollowsASteepFormulaIsExactUpToTheNextLayerOrSum) {
  const auto own_safeguard = [&](const Input& node) { return safeguard(node, node); };
  const Input inverse = add("Reciprocal", {layer});
  EXPECT_EQ(own_safeguard(add("Tanh", {add("View", {inverse})})), Safeguard::exact);
  EXPECT_EQ(own_safeguard(add("Tanh", {add("Mm", {inverse, parameter})})), Safeguard::none);
  EXPECT_EQ(own_safeguard(add("Tanh", {add("Add", {inverse, layer})})), Safeguard::none);
  const Input normalised = add("Mul", {layer, add("Rsqrt", {mean(square(layer), {256, true})})});
  EXPECT_EQ(own_safeguard(add("Silu", {normalised})), Safeguard::none);
}

TEST_F(Hazards, AnOperatorThatIsNotUnderstoodMayHaveAPole) {
  EXPECT_EQ(safeguard(sigmoid, add("SpecialZeta", {sigmoid})), Safeguard::until_measured);
}

TEST(Reductions, CountDimensionsFromEitherEnd) {
  constexpr std::array<std::int64_t, 3> shape{2, 3, 5};
  const auto of = [&](const std::vector<std::int64_t>& dims) {
    const Reduction found = reduction_of(shape, dims);
    return std::pair(static_cast<int>(found.values), found.covers_rows);
  };
  EXPECT_EQ(of({-1}), std::pair(5, true));
  EXPECT_EQ(of({0, -2}), std::pair(6, false));
  EXPECT_EQ(of({}), std::pair(30, true));
}

using enum Measurement::Kind;

/// A saved tensor, and what measuring it gives: `usual`, but for the `others`.
struct Values {
  std::string_view name;
  double usual = 1;
  std::map<Measurement::Kind, double> others;
  std::vector<std::int64_t> shape{64, 256}, strides{256, 1};
};

Values statistic(std::string_view name, double usual, std::int64_t groups = 64) {
  return {name, usual, {}, {groups}, {1}};
}

/// Of the first.
ValueFinding check(const Node& node, const std::vector<Values>& all, bool is_constant = false) {
  std::vector<SavedField> fields;
  fields.reserve(all.size());
  for (const Values& each : all) fields.push_back({each.name, each.shape, each.strides, false, is_constant});
  return check_values(
      node, node.op->role_of(all.front().name), fields, 0, [&](std::span<const Measurement> wanted) {
        std::vector<double> found;
        for (const auto& [kind, field] : wanted) {
          found.push_back(all[field].others.contains(kind) ? all[field].others.at(kind) : all[field].usual);
        }
        return found;
      });
}

std::optional<Role> from_values(const Node& node, const std::vector<Values>& all) {
  return check(node, all).stricter_role;
}

TEST(ValueChecks, LargeLogitsKeepTheQueryAndTheKeyExact) {
  const Node attention = node_of("FlashAttention", {leaf, leaf, leaf}, {std::nullopt});
  EXPECT_EQ(from_values(attention, {{"key", 5}, {"query", 5}, {"value", 99}}), std::nullopt);
  EXPECT_EQ(from_values(attention, {{"key", 6}, {"query", 6}, {"value", 99}}), Role::delicate);
  EXPECT_EQ(from_values(attention, {{"value", 99}, {"key", 6}, {"query", 6}}), std::nullopt);
  EXPECT_EQ(check(attention, {{"value"}, {"key", 4}, {"query", 4}}).safeguard, Safeguard::until_measured);
  EXPECT_EQ(check(attention, {{"value"}, {"key", 2}, {"query", 2}}).safeguard, Safeguard::none);
  const Node unscaled = node_of("FlashAttention", {leaf, leaf, leaf}, {number(1)});
  EXPECT_EQ(from_values(unscaled, {{"query", 5}, {"key", 5}}), Role::delicate);
}

TEST(ValueChecks, ANormalisedTensorFarFromZeroIsExactUntilMeasured) {
  const Node norm = node_of("NativeLayerNorm", {leaf});
  EXPECT_EQ(from_values(norm, {{"input", 3}, statistic("result1", 99), statistic("result2", 1)}),
            std::nullopt);
  EXPECT_EQ(from_values(norm, {{"input", 50}, statistic("result1", 0), statistic("result2", 1)}),
            Role::unknown);
}

TEST(ValueChecks, ANormalisationOfFewValuesIsExact) {
  EXPECT_EQ(from_values(node_of("NativeLayerNorm", {leaf}), {{"input"}, statistic("result2", 1, 4096)}),
            Role::delicate);
}

TEST(ValueChecks, AFlatChannelAmongOthersIsExactUntilMeasured) {
  Values deviations = statistic("result2", 1, 256);
  deviations.others[most] = 300;
  EXPECT_EQ(from_values(node_of("NativeBatchNorm", {leaf}), {{"input"}, deviations}), Role::unknown);
}

TEST(ValueChecks, AFactorThatHoldsAMaskIsBoundedValueByValue) {
  const Node product = node_of("Mul", {leaf, leaf});
  EXPECT_EQ(from_values(product, {{"self", 4, {{least, -4}}}}), std::nullopt);
  EXPECT_EQ(from_values(product, {{"self", 4, {{least, -1e4}}}}), Role::pointwise);
  EXPECT_EQ(from_values(product, {{"self", 4, {{least, -3e38}}}}), std::nullopt);
}

TEST(ValueChecks, WhatIsSaturatedOrNearlyConstantGetsNoFirstBound) {
  EXPECT_EQ(from_values(node_of("Tanh", {leaf}), {{"result", 0.8}}), std::nullopt);
  EXPECT_EQ(from_values(node_of("Tanh", {leaf}), {{"result", 0.98}}), Role::unknown);
  EXPECT_EQ(from_values(node_of("Softmax", {leaf}), {{"result", 0.099, {{mean, 0.01}}}}), Role::delicate);
  EXPECT_EQ(from_values(node_of("Sigmoid", {leaf}), {{"result", 0.5, {{most, 1}}}}), Role::unknown);
  EXPECT_EQ(check(node_of("Bmm", {leaf, leaf}), {{"mat2", 100, {{variation, 1}}}}).safeguard,
            Safeguard::until_measured);
}

TEST(ValueChecks, AConstantIsSpreadIfItMagnifiesAFewValuesByFar) {
  const auto is_spread = [](std::string_view op, const Values& constant_values) {
    return check(node_of(op, {leaf, constant}), {constant_values}, true).is_spread_constant;
  };
  EXPECT_TRUE(is_spread("Mul", {"other", 1, {{most, 1e4}}}));
  EXPECT_FALSE(is_spread("Mul", {"other", 1, {{typical, 1e-4}}}));
  EXPECT_TRUE(is_spread("Div", {"other", 1, {{least, 1e-4}}}));
  EXPECT_FALSE(is_spread("Div", {"other", 1, {{most, 1e4}}}));
}

}  // namespace
}  // namespace comet::test
