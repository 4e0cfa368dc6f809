#include "policy/graph/weights.hpp"

#include <algorithm>
#include <span>

namespace comet {
namespace {

/// Data that has only been added to a parameter, such as a position embedding, looks like a weight too. These
/// limits keep that mistake from spreading through the layers that follow.
struct Allowance {
  int nodes = 32;
  int products = 2;
};

std::span<const Input> factors_of(const Node& product) {
  return std::span(product.inputs).last(std::min<std::size_t>(product.inputs.size(), 2));
}

bool is_constant(const Input& input) { return input.kind == Input::Kind::constant; }

bool is_weight_or_constant(const Graph& graph, const Input& input, Allowance& left) {
  if (input.kind != Input::Kind::node) return input.kind != Input::Kind::leaf;
  const Node* node = graph.find(input);
  if (node == nullptr || --left.nodes < 0) return false;
  if (node->op->is(trait::layer)) {
    const bool may_merge_weights =
        node->op->is(trait::matrix_product) && std::ranges::none_of(factors_of(*node), is_constant);
    if (!may_merge_weights || --left.products < 0) return false;
  }
  return std::ranges::all_of(node->inputs,
                             [&](const Input& each) { return is_weight_or_constant(graph, each, left); });
}

}  // namespace

bool is_made_of_weights(const Graph& graph, const Input& input) {
  Allowance left;
  return !is_constant(input) && is_weight_or_constant(graph, input, left);
}

bool multiplies_activation(const Graph& graph, const Node& node) {
  return node.op->is(trait::matrix_product) &&
         std::ranges::any_of(factors_of(node), [&](const Input& factor) {
           return !is_constant(factor) && !is_made_of_weights(graph, factor);
         });
}

}  // namespace comet
