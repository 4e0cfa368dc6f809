#include "policy/recipes/recipe.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "codec/format/dither.hpp"

namespace comet {
namespace {

using enum Operand::Kind;

// A rotary embedding after a normalisation takes about this many, views included.
constexpr std::size_t most_cheap_steps = 24;
// A projection with an adapter before that, under autocast, takes as many again.
constexpr std::size_t most_steps = 56;

/// Whether the node saved its input of this number, which its operator calls `name`.
bool saves_input(const Node& node, std::size_t input, std::string_view name) {
  if (node.op->is(trait::scales) &&
      node.op->pole != input) {  // Only the other factor's gradient reads a factor.
    return node.inputs.size() == 2 && node.inputs[1 - input].kind != Input::Kind::constant;
  }
  if (node.op->is(trait::matrix_product) && node.inputs.size() >= 2) {
    const std::size_t last = node.inputs.size() - 1;
    if (node.inputs[input == last ? last - 1 : last].kind == Input::Kind::constant) return false;
  }
  return std::ranges::any_of(node.op->saved, [&](const SavedFields& fields) {
    const auto names = split_names(fields.names);
    return fields.names == "*" || std::ranges::find(names, name) != names.end();
  });
}

/// A word of the table's column `replay` that stands for none of the node's inputs.
Operand plain_operand(std::string_view word) {
  if (word == "?") return {unknown};
  if (word == "#shape") return {shape};
  if (word == "#dtype") return {type, "dtype", true};
  if (word == "#keep_scale") return {keep_scale};
  if (word == "#zero") return {zero};
  if (word == "#true") return {yes};
  return word.starts_with('&') ? Operand{scratch, word.substr(1)} : Operand{setting, word};
}

bool convolves(const Operator& op) { return op.role_of("input") == Role::convolution; }
bool is_batch_norm(const Operator& op) { return op.role_of("input") == Role::batch_norm; }

bool has_step(const Recipe& recipe, auto test) {
  return std::ranges::any_of(recipe.steps, test, &RecipeStep::op);
}

Cost cost_of(const Recipe& recipe) {
  Cost cost = Cost::slight;
  for (const RecipeStep& each : recipe.steps) cost = std::max(cost, each.op->cost);
  return cost;
}

/// Whether a recipe that was planned with `Reach::cheap` has stayed within that.
bool is_within_cheap_reach(const Recipe& recipe) {
  if (recipe.steps.size() > most_cheap_steps || is_costly(recipe.kind())) return false;
  // Past a sum of feature maps, each block would need all the blocks before it.
  return cost_of(recipe) != Cost::moderate ||
         !has_step(recipe, [](const Operator* op) { return op->is(trait::adds | trait::subtracts); });
}

class Planner {
 public:
  Planner(const Graph& graph, const IsSaved& is_saved, Reach reach)
      : graph_(graph),
        is_saved_(is_saved),
        reaches_blocks_(reach == Reach::blocks),
        recipe_{.reach = reach} {}

  /// Returns whether it could. Then the last step gives `result`.
  bool add_steps_for(const Input& result) {
    const Node* node = graph_.find(result);
    if (node == nullptr || !may_replay(*node)) return false;
    if (++steps_begun_ > (reaches_blocks_ ? most_steps : most_cheap_steps)) return false;
    const std::vector<std::string_view> words = split_names(node->op->replay);
    RecipeStep step{node->op, words.front(), result};
    std::size_t input = 0;
    for (std::string_view word : std::span(words).subspan(1)) {
      const bool is_keyword = word.ends_with('=');
      if (is_keyword) word.remove_suffix(1);
      if (!add_operands(*node, word, input, step)) return false;
      if (is_keyword) step.operands.back().is_keyword = true;
    }
    recipe_.steps.push_back(std::move(step));
    return true;
  }

  Recipe take() { return std::move(recipe_); }

 private:
  [[nodiscard]] bool may_replay(const Node& node) const {
    if (node.op->replay.empty()) return false;
    const bool is_last = steps_begun_ == 0;
    if (!reaches_blocks_) return node.op->cost != Cost::high || (is_last && convolves(*node.op));
    return !node.block.is_block_input && node.setting("dropout_p").value_or(Setting{}).first == 0;
  }

  /// `input` is the number of the node's next input.
  bool add_operands(const Node& node, std::string_view word, std::size_t& input, RecipeStep& to) {
    if (word == "@*") {
      for (; input < node.inputs.size(); ++input) {
        if (node.inputs[input].kind == Input::Kind::constant || !add_input(node, input, "", to)) return false;
        to.operands.back().is_in_list = true;
      }
      return true;
    }
    if (word.starts_with('@')) return add_input(node, input++, word.substr(1), to);
    if (!word.starts_with('+')) {
      to.operands.push_back(plain_operand(word));
      return true;
    }
    if (!add_input(node, input++, "", to)) return false;
    if (to.operands.back().kind == field) to.operands.back().kind = frozen_bias;
    return true;
  }

  /// A layer's saved weight is a view or a cast of the parameter, and need not be held for the recipe's sake.
  [[nodiscard]] bool reads_field(const Node& node, std::size_t input, std::string_view name) const {
    if (node.op->cost != Cost::slight && graph_.origin_of(node.inputs[input]).kind == Input::Kind::parameter)
      return false;
    return !name.empty() && saves_input(node, input, name);
  }

  /// The number of steps, if none gives it yet.
  [[nodiscard]] std::size_t index_of(const Input& result) const {
    return static_cast<std::size_t>(std::ranges::find(recipe_.steps, result, &RecipeStep::result) -
                                    recipe_.steps.begin());
  }

  bool add_input(const Node& node, std::size_t input, std::string_view name, RecipeStep& to) {
    const Input source = input < node.inputs.size() ? node.inputs[input] : Input{};
    Operand operand{field, name, false, false, input};
    if (source.kind == Input::Kind::constant) {
      if (node.op->is(trait::adds | trait::subtracts)) operand.kind = unknown;
    } else if (source.kind == Input::Kind::parameter) {
      operand.kind = parameter;
    } else if (!reads_field(node, input, name)) {
      operand.kind = source.kind == Input::Kind::node && is_saved_(source) ? saved_value : step;
      if (operand.kind == step) {
        if (index_of(source) == recipe_.steps.size() && !add_steps_for(source)) return false;
        operand.index = index_of(source);
      }
    }
    to.operands.push_back(operand);
    return true;
  }

  const Graph& graph_;
  const IsSaved& is_saved_;
  bool reaches_blocks_;
  Recipe recipe_;
  std::size_t steps_begun_ = 0;
};

std::size_t unknowns_in(const RecipeStep& each) {
  return static_cast<std::size_t>(std::ranges::count(each.operands, unknown, &Operand::kind));
}

/// The index of the one tensor for which `fits` holds.
template <class Fits>
std::optional<std::size_t> sole_match(std::span<const TensorFacts> tensors, Fits fits) {
  if (std::ranges::count_if(tensors, fits) != 1) return std::nullopt;
  return static_cast<std::size_t>(std::ranges::find_if(tensors, fits) - tensors.begin());
}

RecipeStep step_on_held(std::string_view name, std::initializer_list<std::size_t> tensors) {
  const Operator& op = find_operator(Vocabulary::autograd, name);
  RecipeStep made{&op, split_names(op.replay).front()};
  for (const std::size_t index : tensors) made.operands.push_back({.kind = held, .index = index});
  return made;
}

}  // namespace

Reach farthest_reach(const Settings& settings) {
  const Method method = settings.method;
  const bool has_recipes = method == Method::automatic || method == Method::lossless ||
                           method == Method::observe || method == Method::comet;
  if (!has_recipes || settings.recompute == Recompute::none) return Reach::none;
  if (method == Method::comet) return Reach::cheap;
  const bool has_to_fit =
      method != Method::observe && (settings.memory_limit.is_set() || settings.memory_budget.is_set());
  return has_to_fit || settings.recompute == Recompute::all ? Reach::blocks : Reach::cheap;
}

RecipeKind Recipe::kind() const {
  const Cost cost = cost_of(*this);
  if (cost == Cost::slight) return RecipeKind::cheap;
  if (cost == Cost::moderate && reach == Reach::cheap) {
    const auto is_kink_or_pool = [](const Operator* op) {
      return op->cost == Cost::moderate && !is_batch_norm(*op);
    };
    return has_step(*this, is_kink_or_pool) ? RecipeKind::optional : RecipeKind::cheap;
  }
  const Operator& last = *steps.back().op;
  if (last.is(trait::saturates) && last.is(trait::spreads)) return RecipeKind::probabilities;
  const auto only_copies = [](const RecipeStep& each) {
    return each.op->is(trait::rearranges | trait::casts);
  };
  const bool is_alone = std::ranges::all_of(std::span(steps).first(steps.size() - 1), only_copies);
  if (!is_alone || !convolves(last)) return RecipeKind::costly;
  return reach == Reach::cheap ? RecipeKind::light_convolution : RecipeKind::convolution;
}

std::uint64_t Recipe::signature() const {
  auto hash = static_cast<std::uint64_t>(kind());
  for (const RecipeStep& each : steps) {
    hash =
        format::mix64(hash ^ static_cast<std::uint64_t>(each.op - operators().data())) + each.result.result;
    for (const Operand& operand : each.operands) {
      hash = format::mix64(hash ^ static_cast<std::uint64_t>(operand.kind)) + operand.index;
    }
  }
  return hash;
}

Slicing Recipe::slicing() const {
  if (!has_step(*this, [](const Operator* op) { return !op->is(trait::by_rows); })) return Slicing::rows;
  if (kind() == RecipeKind::light_convolution || kind() == RecipeKind::convolution) return Slicing::samples;
  const auto keeps_channels = [](const RecipeStep& each) {
    const bool is_activation = each.op->cost == Cost::moderate && each.op->role_of("self") == Role::interval;
    return is_activation || (each.op->is(trait::rearranges | trait::casts) && each.op->is(trait::by_rows));
  };
  const bool is_by_channels =
      is_batch_norm(*steps.front().op) && std::ranges::all_of(std::span(steps).subspan(1), keeps_channels);
  return is_by_channels && !is_costly(kind()) ? Slicing::channels : Slicing::none;
}

bool Recipe::ends_in_relu() const { return steps.back().op == &find_operator(Vocabulary::autograd, "Relu"); }

const Operator* Recipe::reader_of_unknown() const {
  const auto found = std::ranges::find_if(steps, unknowns_in);
  return found == steps.end() ? nullptr : found->op;
}

std::optional<Recipe> plan_recipe(const Graph& graph, const Input& target, const IsSaved& is_saved,
                                  Reach reach) {
  Planner planner(graph, is_saved, reach);
  if (!planner.add_steps_for(target)) return std::nullopt;
  Recipe recipe = planner.take();
  std::size_t unknowns = 0;
  for (const RecipeStep& each : recipe.steps) unknowns += unknowns_in(each);
  const bool is_in_reach =
      (reach == Reach::blocks && is_costly(recipe.kind())) || is_within_cheap_reach(recipe);
  return unknowns <= 1 && is_in_reach ? std::optional(std::move(recipe)) : std::nullopt;
}

std::optional<Recipe> plan_weight_copy(std::span<const std::int64_t> target_shape,
                                       std::span<const TensorFacts> held_tensors) {
  const auto has_shape = [&](const TensorFacts& each) {
    return std::ranges::equal(each.shape, target_shape);
  };
  const auto weight = sole_match(held_tensors, has_shape);
  if (!weight) return std::nullopt;
  if (held_tensors[*weight].is_float) return Recipe{{step_on_held("Alias", {*weight})}};
  const auto scale = sole_match(held_tensors, [&](const TensorFacts& each) {
    const auto is_one = [](std::int64_t size) { return size == 1; };
    const auto broadcasts = [](std::int64_t size, std::int64_t whole) { return size == 1 || size == whole; };
    return each.is_float && (std::ranges::all_of(each.shape, is_one) ||
                             std::ranges::equal(each.shape, target_shape, broadcasts));
  });
  return scale ? std::optional(Recipe{{step_on_held("Mul", {*weight, *scale})}}) : std::nullopt;
}

std::vector<double> guesses_for(const Operator& op, double offset) {
  if (op.is(
          trait::layer)) {  // A normalisation's epsilon, which moves the result too little to be solved for.
    return {1e-5, 1e-6, 1e-12, 1e-8, 1e-7, 1e-4, 1e-3, std::numeric_limits<float>::epsilon()};
  }
  // The script wrote a short decimal, which rounding has blurred.
  std::vector<double> guesses;
  if (offset != 0 && std::isfinite(offset)) {
    for (int digits = 0; digits < std::numeric_limits<float>::max_digits10; ++digits) {
      const double scale = std::pow(10, digits - std::floor(std::log10(std::abs(offset))));
      const double rounded = std::round(offset * scale) / scale;
      if (std::ranges::find(guesses, rounded) != guesses.end()) continue;
      guesses.push_back(rounded);
      if (op.is(trait::subtracts)) guesses.push_back(-rounded);
    }
  }
  guesses.push_back(1);  // Where further operators hide the offset.
  return guesses;
}

}  // namespace comet
