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
constexpr std::size_t most_steps = 24;

/// Whether the node saved its input of this number, which its operator calls `name`.
bool saves_input(const Node& node, std::size_t input, std::string_view name) {
  if (node.op->is(trait::scales) &&
      node.op->pole != input) {  // Only the other factor's gradient reads a factor.
    return node.inputs.size() == 2 && node.inputs[1 - input].kind != Input::Kind::constant;
  }
  return std::ranges::any_of(node.op->saved, [&](const SavedFields& fields) {
    const auto names = split_names(fields.names);
    return fields.names == "*" || std::ranges::find(names, name) != names.end();
  });
}

/// A word of the table's column `replay` that stands for no tensor.
Operand plain_operand(std::string_view word) {
  if (word == "?") return {unknown};
  if (word == "#shape") return {shape};
  if (word == "#dtype") return {type, "dtype", true};
  if (word == "#keep_scale") return {keep_scale};
  return word.ends_with('=') ? Operand{setting, word.substr(0, word.size() - 1), true}
                             : Operand{setting, word};
}

class Planner {
 public:
  Planner(const Graph& graph, const IsSaved& is_saved) : graph_(graph), is_saved_(is_saved) {}

  /// Returns whether it could. Then the last step gives `result`.
  bool add_steps_for(const Input& result) {
    const Node* node = graph_.find(result);
    if (node == nullptr || node->op->replay.empty() || ++steps_begun_ > most_steps) return false;
    const std::vector<std::string_view> words = split_names(node->op->replay);
    RecipeStep step{node->op, words.front(), result};
    std::size_t input = 0;
    for (const std::string_view word : std::span(words).subspan(1)) {
      if (word == "@*") {
        for (; input < node->inputs.size(); ++input) {
          if (node->inputs[input].kind == Input::Kind::constant || !add_input(*node, input, "", step))
            return false;
          step.operands.back().is_in_list = true;
        }
      } else if (!word.starts_with('@')) {
        step.operands.push_back(plain_operand(word));
      } else if (!add_input(*node, input++, word.substr(1), step)) {
        return false;
      }
    }
    recipe_.steps.push_back(std::move(step));
    return true;
  }

  Recipe take() { return std::move(recipe_); }

 private:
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
    } else if (!saves_input(node, input, name)) {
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

std::uint64_t Recipe::signature() const {
  std::uint64_t hash = 0;
  for (const RecipeStep& each : steps) {
    hash =
        format::mix64(hash ^ static_cast<std::uint64_t>(each.op - operators().data())) + each.result.result;
    for (const Operand& operand : each.operands) {
      hash = format::mix64(hash ^ static_cast<std::uint64_t>(operand.kind)) + operand.index;
    }
  }
  return hash;
}

bool Recipe::works_by_rows() const {
  return std::ranges::all_of(steps, [](const RecipeStep& each) { return each.op->is(trait::by_rows); });
}

const Operator* Recipe::reader_of_unknown() const {
  const auto found = std::ranges::find_if(steps, unknowns_in);
  return found == steps.end() ? nullptr : found->op;
}

std::optional<Recipe> plan_recipe(const Graph& graph, const Input& target, const IsSaved& is_saved) {
  Planner planner(graph, is_saved);
  if (!planner.add_steps_for(target)) return std::nullopt;
  Recipe recipe = planner.take();
  std::size_t unknowns = 0;
  for (const RecipeStep& each : recipe.steps) unknowns += unknowns_in(each);
  return unknowns <= 1 ? std::optional(std::move(recipe)) : std::nullopt;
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
