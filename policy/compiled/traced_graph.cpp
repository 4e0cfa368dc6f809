#include "policy/compiled/traced_graph.hpp"

#include <algorithm>
#include <functional>
#include <map>
#include <numeric>
#include <stdexcept>
#include <utility>

#include "policy/graph/hazards.hpp"

namespace comet::compiled {
namespace {

using Kind = TracedNode::Kind;

/// The script's own operators may have the names of ATen's.
const Operator& operator_of(const TracedNode& node) {
  const bool is_builtin =
      node.kind == Kind::operator_call && (node.library == "aten" || node.library == "prims");
  return is_builtin ? find_operator(Vocabulary::fx, node.name) : unlisted_operator();
}

Node to_shared_node(const TracedNode& traced) {
  Node node{.op = &operator_of(traced)};
  for (const Argument& argument : traced.arguments) {
    node.inputs.push_back(argument.node ? Input{Input::Kind::node, *argument.node} : Input{});
  }
  for (const std::string_view name : split_names(node.op->settings)) {
    const auto found = std::ranges::find(traced.arguments, name, &Argument::name);
    auto& setting = node.settings.emplace_back();
    if (found != traced.arguments.end() && !found->numbers.empty()) {
      setting = Setting{found->numbers.front(), found->numbers.back()};
    }
  }
  return node;
}

Reduction reduction_in(const std::vector<TracedNode>& nodes, NodeNumber number, const Operator& op) {
  const TracedNode& node = nodes[number];
  if (!op.is(trait::reduces | trait::reduces_squares) || node.sources.empty()) return {};
  const auto& input = nodes[node.sources.front()].tensor;
  if (!input) return {};
  std::vector<std::int64_t> dims;
  if (const auto dim = std::ranges::find(node.arguments, "dim", &Argument::name);
      dim != node.arguments.end()) {
    dims.assign(dim->numbers.begin(), dim->numbers.end());
  }
  return reduction_of(input->shape, dims);
}

}  // namespace

std::int64_t TracedTensor::values() const {
  return std::accumulate(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies{});
}

TracedGraph::TracedGraph(std::vector<TracedNode> nodes)
    : nodes_(std::move(nodes)), users_(nodes_.size()), graph_(nodes_.size()) {
  if (nodes_.empty() || output().kind != Kind::output) {
    throw std::invalid_argument("a traced graph does not end in its output");
  }
  for (const NodeNumber node : numbers()) {
    for (const NodeNumber source : nodes_[node].sources) {
      if (source >= node) throw std::invalid_argument(nodes_[node].label + " reads a later node");
      users_[source].push_back(node);
    }
    Node shared = to_shared_node(nodes_[node]);
    shared.reduction = reduction_in(nodes_, node, *shared.op);
    graph_.add(node, shared);
  }
}

NodeList TracedGraph::numbers() const {
  NodeList all(nodes_.size());
  std::iota(all.begin(), all.end(), NodeNumber{0});
  return all;
}

NodeList TracedGraph::placeholders() const {
  NodeList found;
  for (const NodeNumber node : numbers()) {
    if (nodes_[node].kind == Kind::placeholder) found.push_back(node);
  }
  return found;
}

bool TracedGraph::is_call(NodeNumber node) const {
  return nodes_[node].kind == Kind::operator_call || nodes_[node].kind == Kind::function_call;
}

bool TracedGraph::is_ours(NodeNumber node, std::string_view name) const {
  return nodes_[node].library == "libcomet" && nodes_[node].name == name;
}

bool TracedGraph::is_backward_formula(NodeNumber node) const {
  return nodes_[node].name.find("backward") != std::string::npos;
}

std::optional<std::size_t> TracedGraph::part_taken(NodeNumber node) const {
  const TracedNode& call = nodes_[node];
  const bool takes_part = call.kind == Kind::function_call && call.name == "getitem" &&
                          call.arguments.size() == 2 && call.arguments[0].node &&
                          call.arguments[1].numbers.size() == 1;
  if (!takes_part) return std::nullopt;
  return static_cast<std::size_t>(static_cast<std::int64_t>(call.arguments[1].numbers[0]));
}

bool TracedGraph::is_view(NodeNumber node) const {
  if (nodes_[node].sources.empty()) return false;
  if (part_taken(node)) return is_view(nodes_[node].sources.front());
  return nodes_[node].is_view || op(node).is(trait::reshapes);
}

bool TracedGraph::is_copy(NodeNumber node) const {
  return is_view(node) || (op(node).is(trait::rearranges | trait::casts) && !nodes_[node].sources.empty());
}

NodeNumber TracedGraph::base_of(NodeNumber node) const {
  while (is_view(node)) node = nodes_[node].sources.front();
  return node;
}

NodeNumber TracedGraph::producer_of(NodeNumber node) const {
  while (is_copy(node)) node = nodes_[node].sources.front();
  return node;
}

NodeSet TracedGraph::descendants(NodeSet roots) const {
  // A user comes after its source, so the loop goes on to each node that it inserts.
  for (const NodeNumber node : roots) roots.insert(users_[node].begin(), users_[node].end());
  return roots;
}

std::vector<SavedValue> GraphPair::saved_values() const {
  std::map<std::string_view, NodeNumber> placeholders;
  for (const NodeNumber node : backward.placeholders()) placeholders[backward[node].label] = node;
  std::vector<SavedValue> saved;
  const std::span results(forward.output().arguments);
  for (const Argument& result : results.subspan(std::min(visible, results.size()))) {
    if (!result.node) continue;
    const auto found = placeholders.find(forward[*result.node].label);
    saved.push_back(
        {*result.node, found == placeholders.end() ? std::nullopt : std::optional(found->second)});
  }
  return saved;
}

}  // namespace comet::compiled
