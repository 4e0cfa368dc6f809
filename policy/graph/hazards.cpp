#include "policy/graph/hazards.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace comet {
namespace {

// How many nodes back a proof that a value is positive may go.
constexpr int deepest_proof = 6;
constexpr double largest_exponent = 1 << 20;

bool is_positive(const Graph& graph, const Input& input, int depth) {
  if (input.kind == Input::Kind::constant) return true;  // Such as the epsilon under a root.
  const Node* node = graph.find(input);
  if (node == nullptr || depth == 0) return false;
  if (is_always_positive(*node)) return true;
  return node->op->is(trait::keeps_positive) && std::ranges::all_of(node->inputs, [&](const Input& each) {
           return is_positive(graph, each, depth - 1);
         });
}

}  // namespace

std::optional<int> whole_exponent(const Node& node) {
  const auto exponent = node.op->is(trait::power) ? node.setting("exponent") : std::nullopt;
  if (!exponent || !(exponent->first >= 2 && exponent->first <= largest_exponent)) return std::nullopt;
  if (std::floor(exponent->first) != exponent->first) return std::nullopt;
  return static_cast<int>(exponent->first);
}

std::optional<Input> input_at_pole(const Node& node) {
  const auto pole = node.op->pole;
  if (!pole || *pole >= node.inputs.size() || whole_exponent(node)) return std::nullopt;
  return node.inputs[*pole];
}

bool is_always_positive(const Node& node) {
  if (node.op->is(trait::power)) return whole_exponent(node).value_or(1) % 2 == 0;
  const bool is_square =
      node.op->is(trait::multiplies) && node.inputs.size() == 2 && node.inputs[0] == node.inputs[1];
  return is_square || node.op->is(trait::positive);
}

bool may_reach_pole(const Graph& graph, const Node& node) {
  const auto input = input_at_pole(node);
  return input && !is_positive(graph, *input, deepest_proof);
}

std::vector<NodeNumber> flat_nodes_before_pole(const Graph& graph, const Node& node) {
  std::vector<NodeNumber> flat;
  const auto at_pole = input_at_pole(node);
  if (!at_pole) return flat;
  std::vector<Input> ahead{*at_pole};
  for (std::size_t distance = 0; distance < hazard_reach && !ahead.empty(); ++distance) {
    for (const Input& input : std::exchange(ahead, {})) {
      const Node* source = graph.find(input);
      if (source == nullptr) continue;
      if (source->op->is(trait::flat)) flat.push_back(input.node);
      if (!source->op->is(trait::value_by_value | trait::rearranges | trait::casts)) continue;
      for (const Input& earlier : source->inputs) {
        if (std::ranges::find(ahead, earlier) == ahead.end()) ahead.push_back(earlier);
      }
    }
  }
  return flat;
}

}  // namespace comet
