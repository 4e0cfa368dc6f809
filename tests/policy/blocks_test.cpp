// Where blocks begin, and how far a costly recipe reaches.
#include "policy/graph/blocks.hpp"

#include <gtest/gtest.h>

#include "policy/recipes/recipe.hpp"
#include "policy/recipes/trust.hpp"
#include "tests/policy/graph_builder.hpp"

namespace comet::test {
namespace {

class Blocks : public testing::Test {
 protected:
  Input add(std::string_view op, std::vector<Input> inputs,
            std::vector<std::optional<Setting>> settings = {}) {
    const Input result = builder(op, std::move(inputs), std::move(settings));
    builder.graph.find(result.node)->block = position_of(builder.graph, builder[result]);
    return result;
  }
  Input linear(const Input& input) { return add("Mm", {input, add("T", {parameter})}); }
  [[nodiscard]] bool begins_block(const Input& result) const { return builder[result].block.is_block_input; }
  [[nodiscard]] std::optional<Recipe> plan(const Input& target) const {
    return plan_recipe(
        builder.graph, target, [&](const Input& each) { return each == stream; }, Reach::blocks);
  }

  GraphBuilder builder;
  const Input stream = add("Embedding", {parameter});
};

TEST_F(Blocks, BeginWhereASkipConnectionJoins) {
  const Input hidden = linear(stream);
  const Input joined = add("Add", {stream, linear(add("Gelu", {hidden}))});
  EXPECT_TRUE(begins_block(joined));
  EXPECT_FALSE(plan(joined));
  EXPECT_FALSE(plan(add("Relu", {joined})));
  EXPECT_EQ(plan(hidden).value_or(Recipe{}).kind(), RecipeKind::costly);
}

TEST_F(Blocks, DoNotBeginAtAnAdapterOrABias) {
  const Input frozen = add("Mm", {stream, constant});
  const Input adapted = add("Add", {frozen, linear(linear(stream))});
  EXPECT_FALSE(begins_block(adapted));
  EXPECT_FALSE(begins_block(add("Add", {adapted, add("ToCopy", {parameter})})));
  // A frozen layer saves only its weight.
  EXPECT_EQ(plan(frozen).value_or(Recipe{}).steps.at(0).operands.at(0).kind, Operand::Kind::saved_value);
}

TEST_F(Blocks, CutALongChainAtEvenIntervals) {
  Input chain = stream;
  int cuts = 0;
  for (int layer = 0; layer < 36; ++layer) cuts += begins_block(chain = linear(chain)) ? 1 : 0;
  EXPECT_EQ(cuts, 4);
}

TEST_F(Blocks, AttentionThatDrawsNumbersHasNoRecipe) {
  for (const double dropout : {0.0, 0.1}) {
    const Input heads = linear(stream);
    const Input mixed =
        add("ScaledDotProductFlashAttention", {heads, heads, heads}, {std::nullopt, number(dropout)});
    EXPECT_EQ(plan(mixed).has_value(), dropout == 0);
  }
}

TEST(CostlyRecipes, AskForACheckpointsBoundAllTheWayToTheBlocksInput) {
  const auto of_sources = [](const Reader& reader, RecipeKind kind) {
    return reader_of_sources({&reader, 1}, false, kind).value_or(Reader{});
  };
  const Reader of_layer = of_sources({.role = Role::attention}, RecipeKind::costly);
  EXPECT_EQ(of_layer.role, Role::checkpoint);
  EXPECT_EQ(of_sources(of_layer, RecipeKind::cheap).role, Role::checkpoint);
  EXPECT_EQ(of_sources({.role = Role::batch_norm}, RecipeKind::convolution).role, Role::batch_norm);
  EXPECT_EQ(of_sources({.role = Role::pointwise}, RecipeKind::probabilities).role, Role::checkpoint);
  EXPECT_EQ(of_sources({.role = Role::pointwise}, RecipeKind::costly).role, Role::opaque);  // None.
}

}  // namespace
}  // namespace comet::test
