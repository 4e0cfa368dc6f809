#include "policy/compiled/probe_plan.hpp"

#include <algorithm>
#include <map>
#include <utility>

namespace comet::compiled {
namespace {

using Kind = TracedNode::Kind;
/// For each node that the graph returns, where among its results.
using ResultIndices = std::multimap<NodeNumber, std::size_t>;

bool operator_can_run_twice(const TracedGraph& graph, NodeNumber number) {
  const TracedNode& node = graph[number];
  const bool is_known = node.library == "aten" || node.library == "prims" || node.library == "libcomet";
  // A backward formula has its forward operator's tag, but is given the seed.
  const bool draws = node.is_random && !graph.is_backward_formula(number);
  // cuDNN's plans are cached, and only our `attention_backward` makes sure of the real call's layouts.
  const bool caches_plan = node.name.find("cudnn") != std::string::npos;
  return is_known && !node.writes_to_input && !draws && !caches_plan &&
         !graph.op(number).is(trait::runs_once);
}

bool node_can_run_twice(const TracedGraph& graph, NodeNumber number) {
  const TracedNode& node = graph[number];
  if (node.kind == Kind::operator_call) return operator_can_run_twice(graph, number);
  if (node.kind == Kind::function_call) {  // Arithmetic on sizes, or taking a result apart.
    return node.library == "_operator" || node.library == "math" || node.library == "torch";
  }
  return node.kind != Kind::other;
}

ResultIndices result_indices(const TracedGraph& graph) {
  ResultIndices indices;
  for (const Argument& result : graph.output().arguments) {
    if (result.node) indices.emplace(*result.node, indices.size());
  }
  return indices;
}

/// The first of the graph's results that is this node, or a copy for which alone it is computed.
std::optional<std::size_t> returned_as(const TracedGraph& graph, NodeNumber node,
                                       const ResultIndices& indices) {
  while (!indices.contains(node)) {
    const NodeList& users = graph.users_of(node);
    if (users.size() != 1 || !graph.is_copy(users.front())) return std::nullopt;
    node = users.front();
  }
  return indices.lower_bound(node)->second;
}

std::optional<WeightGradient> weight_gradient_of(const TracedGraph& graph, const Step& step,
                                                 const ResultIndices& indices) {
  const NodeNumber first = step.calls.front().node;
  const Operator& op = graph.op(first);
  const bool is_linear = op.is(trait::bilinear) && op.operand == Role::linear;
  const bool is_convolution = graph.is_backward_formula(first) && op.role_of("input") == Role::convolution;
  for (const NodeNumber result : step.results) {
    if (!is_linear && !(is_convolution && graph.part_taken(result) == op.weight)) continue;
    if (const auto index = returned_as(graph, result, indices)) {
      return WeightGradient{{result, *index}, is_convolution};
    }
  }
  return std::nullopt;
}

Carry::Method method_for(const TracedGraph& graph, const Step& step, NodeNumber source) {
  const NodeNumber first = step.calls.front().node;
  if (graph.is_view(first)) return Carry::Method::view;
  const bool is_one_factor = graph.op(first).is(trait::bilinear) &&
                             std::ranges::count(graph[first].arguments, source, &Argument::node) == 1;
  return is_one_factor ? Carry::Method::linear : Carry::Method::difference;
}

NodeList results_reached(const TracedGraph& graph, const Step& step, NodeNumber source) {
  NodeSet reached{source};
  const auto is_reached = [&](NodeNumber node) { return reached.contains(node); };
  for (const Call& call : step.calls) {
    if (std::ranges::any_of(graph[call.node].sources, is_reached)) reached.insert(call.node);
  }
  NodeList results;
  for (const NodeNumber result : step.results) {
    if (is_reached(result) && graph[result].tensor) results.push_back(result);
  }
  return results;
}

/// `read_later` holds the inputs of all later steps.
ProbeStep plan_step(const TracedGraph& graph, const Step& step, const NodeSet& read_later,
                    const ResultIndices& indices) {
  ProbeStep planned{.step = step,
                    .unpacks = graph.is_ours(step.calls.front().node, "unpack"),
                    .weight_gradient = weight_gradient_of(graph, step, indices)};
  for (const NodeNumber source : step.inputs) {
    const bool is_last = !read_later.contains(source);
    if (is_last) planned.dropped.push_back(source);
    if (planned.unpacks || !graph.is_call(source) || !graph[source].tensor) continue;  // It has no error.
    NodeList reached = results_reached(graph, step, source);
    if (reached.empty()) continue;
    planned.carries.push_back({source, method_for(graph, step, source), is_last, std::move(reached)});
  }
  for (const NodeNumber result : step.results) {
    const auto [begin, end] = indices.equal_range(result);
    for (auto each = begin; each != end; ++each) planned.gradients.push_back({result, each->second});
    if (!read_later.contains(result)) planned.dropped.push_back(result);
  }
  return planned;
}

}  // namespace

bool can_run_twice(const TracedGraph& backward) {
  return std::ranges::all_of(backward.numbers(),
                             [&](NodeNumber node) { return node_can_run_twice(backward, node); });
}

std::vector<ProbeStep> plan_probe(const TracedGraph& backward) {
  if (!can_run_twice(backward)) return {};
  const ResultIndices indices = result_indices(backward);
  const std::vector<Step> steps = divide_into_steps(backward);
  std::vector<ProbeStep> plan;
  NodeSet read_later;
  for (std::size_t index = steps.size(); index-- > 0;) {
    const Step& step = steps[index];
    plan.push_back(plan_step(backward, step, read_later, indices));
    read_later.insert(step.inputs.begin(), step.inputs.end());
  }
  std::ranges::reverse(plan);
  return plan;
}

}  // namespace comet::compiled
