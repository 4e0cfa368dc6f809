#include "policy/probe/visits.hpp"

#include <algorithm>
#include <utility>

namespace comet {
namespace {

bool reads_leaf(const Graph& graph, const Node& node) {
  return std::ranges::any_of(node.inputs,
                             [&](const Input& input) { return leaf_behind(graph, input).has_value(); });
}

/// Of the inputs that the graph holds, and that are more than copies of leaves.
std::optional<std::size_t> oldest_computed_input(const Graph& graph, const Node& node) {
  std::optional<std::size_t> oldest;
  for (std::size_t index = 0; index < node.inputs.size(); ++index) {
    const Input& input = node.inputs[index];
    if (oldest && input.node >= node.inputs[*oldest].node) continue;
    if (graph.find(input) != nullptr && !leaf_behind(graph, input)) oldest = index;
  }
  return oldest;
}

}  // namespace

Interest interest_in(Pass pass, const Needs& needs) {
  if (pass == Pass::sample) return needs.noise ? Interest::noise : Interest::layers;
  return pass != Pass::plain && needs.noise ? Interest::gradients : Interest::finiteness;
}

std::optional<Input> leaf_behind(const Graph& graph, const Input& input) {
  const Input origin = graph.origin_of(input);
  if (origin.kind != Input::Kind::leaf && origin.kind != Input::Kind::parameter) return std::nullopt;
  return origin;
}

bool only_rearranges(const Node& node) { return !node.is_custom && node.op->is(trait::rearranges); }

bool may_run_again(const Node& node) { return !node.is_custom && !node.op->is(trait::runs_once); }

Visits visits_to(const Graph& graph, NodeNumber number, Interest interest) {
  const Node* node = graph.find(number);
  // What happens to a gradient on its way to a leaf is accounted for at the node that computed it.
  if (node == nullptr || leaf_behind(graph, {Input::Kind::node, number})) return {};
  const bool is_inspected =
      (interest == Interest::noise || interest == Interest::layers) && !only_rearranges(*node);
  const bool is_custom = node->is_custom && interest != Interest::finiteness;
  return {
      .before = interest == Interest::noise && (is_custom || (node->saves_tensors && may_run_again(*node))),
      .after = is_inspected || is_custom || reads_leaf(graph, *node)};
}

std::optional<Route> route_to_earliest_layer(const Graph& graph, std::span<const NodeNumber> roots) {
  if (roots.empty()) return std::nullopt;
  std::vector<Hop> hops;
  NodeNumber end = std::ranges::min(roots);
  if (graph.find(end) == nullptr) return std::nullopt;
  // Threads number their nodes apart, so a graph that two of them built may seem to have a cycle.
  while (hops.size() < graph.capacity()) {
    const Node& node = *graph.find(end);
    const auto input = oldest_computed_input(graph, node);
    if (!input) break;
    hops.push_back({end, *input});
    end = node.inputs[*input].node;
  }
  // The last node reads a leaf, unless the graph has forgotten what came before it.
  while (!reads_leaf(graph, *graph.find(end))) {
    if (hops.empty()) return std::nullopt;
    end = hops.back().from;
    hops.pop_back();
  }
  return Route{std::move(hops), end};
}

}  // namespace comet
