// Which recipes the planner finds, what they ask of their sources, and how closely they are checked.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <array>

#include "policy/recipes/recipe.hpp"
#include "policy/recipes/trust.hpp"
#include "tests/policy/graph_builder.hpp"

namespace comet::test {
namespace {

using testing::Contains;
using testing::ElementsAre;
using enum Operand::Kind;

std::vector<Operand::Kind> kinds_in(const RecipeStep& each) {
  std::vector<Operand::Kind> kinds;
  std::ranges::transform(each.operands, std::back_inserter(kinds), &Operand::kind);
  return kinds;
}

class Planning : public testing::Test {
 protected:
  /// With no steps, if there is none.
  Recipe plan(const Input& target, const std::vector<Input>& saved = {}) const {
    const auto is_saved = [&](const Input& each) { return std::ranges::count(saved, each) > 0; };
    return plan_recipe(add.graph, target, is_saved).value_or(Recipe{});
  }

  GraphBuilder add;
  const Input layer = add("Mm", {leaf, test::parameter});
};

TEST_F(Planning, ARecipeEndsAtTheNearestSavedTensors) {
  const Input gate = add("Silu", {layer});
  const Recipe product = plan(add("Mul", {gate, layer}));
  ASSERT_EQ(product.steps.size(), 1);
  EXPECT_THAT(kinds_in(product.steps[0]), ElementsAre(field, field));

  const Recipe masked = plan(add("Mul", {gate, constant}));  // Such a product saves only the constant.
  ASSERT_EQ(masked.steps.size(), 2);
  EXPECT_EQ(masked.steps[0].function, "silu.default");
  EXPECT_THAT(kinds_in(masked.steps[1]), ElementsAre(step, field));
  EXPECT_EQ(masked.slicing(), Slicing::rows);
  EXPECT_NE(masked.signature(), product.signature());
  EXPECT_THAT(kinds_in(plan(add("Mul", {gate, constant}), {gate}).steps.at(0)),
              ElementsAre(saved_value, field));
}

TEST_F(Planning, ALayersResultHasNoRecipe) {
  EXPECT_TRUE(plan(layer).steps.empty());
  EXPECT_TRUE(plan(add("ToCopy", {layer})).steps.empty());
  EXPECT_THAT(kinds_in(plan(add("ToCopy", {test::parameter})).steps.at(0)),
              ElementsAre(Operand::Kind::parameter, type));
}

TEST_F(Planning, OneNumberMayBeUnknownButNotTwo) {
  const Input shifted = add("Add", {add("Gelu", {layer}), constant});
  EXPECT_EQ(plan(shifted).reader_of_unknown(), add[shifted].op);
  EXPECT_TRUE(plan(add("Add", {shifted, constant})).steps.empty());
  EXPECT_THAT(guesses_for(*add[shifted].op, 0.24999), Contains(0.25));
}

TEST_F(Planning, ALongChainIsNotCheap) {
  Input chain = add("Gelu", {layer});
  for (int link = 0; link < 40; ++link) chain = add("Transpose", {chain});
  EXPECT_TRUE(plan(chain).steps.empty());
  EXPECT_EQ(plan(add("Transpose", {add("Gelu", {layer})})).slicing(), Slicing::none);
}

TEST(WeightCopies, AreGuessedOnlyWhereTheGuessIsClear) {
  constexpr std::array<std::int64_t, 2> target{8, 8};
  const TensorFacts floats{{8, 8}, true};
  const TensorFacts codes{{8, 8}, false};
  const auto operands = [&](const std::vector<TensorFacts>& tensors) {
    std::vector<std::size_t> indices;
    for (const RecipeStep& each : plan_weight_copy(target, tensors).value_or(Recipe{}).steps) {
      std::ranges::transform(each.operands, std::back_inserter(indices), &Operand::index);
    }
    return indices;
  };
  EXPECT_THAT(operands({{{8}, true}, floats}), ElementsAre(1));
  EXPECT_THAT(operands({codes, {{8}, true}, {{8, 1}, true}}), ElementsAre(0, 2));
  EXPECT_THAT(operands({floats, floats}), ElementsAre());
  EXPECT_THAT(operands({codes}), ElementsAre());
}

std::optional<Role> role_of_sources(const std::vector<Reader>& readers, bool is_exact = false) {
  const auto reader = reader_of_sources(readers, is_exact);
  return reader ? std::optional(reader->role) : std::nullopt;
}

TEST(Sources, AreLossyOnlyIfEveryReaderOfTheResultBearsIt) {
  EXPECT_EQ(role_of_sources({{.role = Role::smooth}, {.role = Role::attention}}), Role::attention);
  EXPECT_EQ(role_of_sources({{.role = Role::delicate, .follows_its_source = true}}), Role::product);
  for (const Role strict :
       {Role::interval, Role::pointwise, Role::delicate, Role::opaque, Role::checkpoint}) {
    EXPECT_EQ(role_of_sources({{.role = Role::linear}, {.role = strict}}), std::nullopt) << name_of(strict);
  }
  EXPECT_EQ(role_of_sources({{.role = Role::opaque}}, true), Role::delicate);
  EXPECT_EQ(role_of_sources({{.role = Role::interval}}, true), std::nullopt);
}

TEST(Chains, EndWhereTheyGrowLongOrMagnifyErrors) {
  EXPECT_TRUE(RecipeChain{}.after(2).after(3).is_bearable());
  EXPECT_FALSE(RecipeChain{}.after(3).after(3).is_bearable());
  EXPECT_FALSE(RecipeChain{.length = 4}.after(1).is_bearable());
}

TEST(Trust, WholeProofsThinOutAndOnlyTheFirstStepWaitsForAGpu) {
  Trust trust(0);
  std::vector<int> whole;
  for (int each = 1; each <= 60; ++each) {
    const Proof proof = trust.next_proof(static_cast<std::uint64_t>(each), false, true);
    trust.note_success();
    EXPECT_EQ(proof.may_wait, each == 1);
    if (proof.is_whole) whole.push_back(each);
  }
  EXPECT_THAT(whole, ElementsAre(1, 3, 8, 20, 50));
  const Proof of_bits = trust.next_proof(61, true, true);
  EXPECT_TRUE(of_bits.is_whole && of_bits.may_wait);
}

TEST(Trust, AFailureCallsForAFirstProofAgainAndAFewRetireTheRecipe) {
  Trust trust(0);
  for (std::uint64_t each = 0; each < 3; ++each) {
    EXPECT_FALSE(trust.is_retired());
    EXPECT_TRUE(trust.next_proof(each, false, false).is_first);
    trust.note_failure(false);
  }
  EXPECT_TRUE(trust.is_retired());
  Trust on_gpu(0);
  on_gpu.note_failure(true);
  EXPECT_TRUE(on_gpu.is_retired());
}

}  // namespace
}  // namespace comet::test
