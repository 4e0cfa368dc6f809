#include "policy/compiled/roles.hpp"

#include <algorithm>
#include <map>
#include <optional>

#include "policy/graph/hazards.hpp"

namespace comet::compiled {
namespace {

/// A node that reads a tensor.
struct Operand {
  NodeNumber node;
  std::optional<std::size_t> position;  ///< Absent if the tensor is in a list, or is passed by keyword.
};

/// Adds the operators that read `value`, or a copy of it.
void find_operands(const TracedGraph& graph, NodeNumber value, std::vector<Operand>& found) {
  for (const NodeNumber user : graph.users_of(value)) {
    if (graph.is_copy(user) && graph.op(user).operand != Role::delicate) {
      find_operands(graph, user, found);
      continue;
    }
    const std::size_t before = found.size();
    for (std::size_t position = 0; position < graph[user].arguments.size(); ++position) {
      if (graph[user].arguments[position].node == value) found.push_back({user, position});
    }
    if (found.size() == before) found.push_back({user, std::nullopt});
  }
}

/// What the table says of an argument.
Role usual_role(const TracedGraph& graph, NodeNumber node, std::size_t position) {
  const Operator& op = graph.op(node);
  if (!graph.is_backward_formula(node)) return op.operand;
  const Role role = op.role_of(graph[node].arguments[position].name);
  // Only activations are asked about, so one in a weight's place is unusual. A probe can measure it.
  return role == Role::opaque || role == Role::weight ? Role::unknown : role;
}

/// Whether the node only tests which of this argument's values are above zero.
bool tests_sign(const TracedGraph& graph, NodeNumber node, std::size_t position) {
  const auto& arguments = graph[node].arguments;
  return usual_role(graph, node, position) == Role::interval && position + 2 == arguments.size() &&
         arguments.back().is_number(0);
}

bool is_at_pole(const TracedGraph& graph, NodeNumber node, std::size_t position) {
  const Node& shared = graph.shared_node(node);
  // The slope of a square is written with a first power, and that of a first power with a zeroth.
  const auto exponent = shared.op->is(trait::power) ? shared.setting("exponent") : std::nullopt;
  if (exponent && (exponent->first == 0 || exponent->first == 1)) return false;
  return input_at_pole(shared) && shared.op->pole == position;
}

/// What the operator that computed a saved tensor says about its values.
struct Origin {
  bool is_delicate, needs_relative_bound, is_convolution_output;
};

Origin origin_of(const TracedGraph& forward, NodeNumber saved) {
  const NodeNumber producer = forward.producer_of(saved);
  const auto part = forward.part_taken(producer);
  const NodeList& sources = forward[producer].sources;
  const Operator& op = forward.op(part ? sources.front() : producer);
  const bool follows_product =
      !sources.empty() && forward.op(forward.producer_of(sources.front())).is(trait::multiplies);
  return {.is_delicate = op.is(trait::delicate_after_product) && follows_product,
          .needs_relative_bound = op.role_of("result") == Role::pointwise,
          .is_convolution_output = op.role_of("input") == Role::convolution};
}

Role role_of(const TracedGraph& backward, const Operand& operand, const Origin& origin) {
  if (!operand.position) return Role::delicate;
  const auto [node, position] = std::pair(operand.node, *operand.position);
  const Role usual = usual_role(backward, node, position);
  if (usual == Role::interval) return tests_sign(backward, node, position) ? usual : Role::delicate;
  if (usual == Role::shape) return usual;
  if (usual == Role::delicate || origin.is_delicate) return Role::delicate;
  if (usual == Role::attention) return usual;
  if (origin.needs_relative_bound || is_at_pole(backward, node, position)) return Role::pointwise;
  // Batch norm's formula is written out, and starts by subtracting the mean.
  if (origin.is_convolution_output && backward.op(node).is(trait::subtracts)) return Role::batch_norm;
  return usual;
}

bool is_positive(const TracedGraph& graph, NodeNumber node) {
  if (const auto part = graph.part_taken(node)) {
    return part == 0 && graph.op(graph[node].sources.front()).is(trait::first_result_positive);
  }
  return is_always_positive(graph.shared_node(node));
}

/// An exponential to which 1 is added belongs to a sigmoid, which does no harm.
bool is_part_of_softmax(const TracedGraph& graph, NodeNumber node) {
  const auto adds_one = [&](NodeNumber user) {
    return graph.op(user).is(trait::adds) &&
           std::ranges::any_of(graph[user].arguments, [](const Argument& each) { return each.is_number(1); });
  };
  return graph.op(node).is(trait::softmax_part) && !std::ranges::all_of(graph.users_of(node), adds_one);
}

/// Follows the error in one saved tensor through the values that backward computes again from it.
class ErrorTrace {
 public:
  ErrorTrace(const TracedGraph& backward, NodeNumber placeholder)
      : graph_(backward), placeholder_(placeholder), errors_{{placeholder, {.is_linear = true}}} {}

  bool is_amplified(const NodeSet& recomputed) {
    NodeSet ahead(graph_.users_of(placeholder_).begin(), graph_.users_of(placeholder_).end());
    for (const NodeNumber node : ahead) {  // It grows only by later nodes.
      if (graph_.op(node).operand == Role::shape) continue;
      const auto positions = positions_with_error(node);
      if (crosses_pole(node, positions)) return true;
      if (!recomputed.contains(node)) continue;
      if (reads_saved(node) && !positions.empty() && tests_sign(graph_, node, positions.front())) continue;
      const Error arriving = error_in_sources(node);
      if (graph_.op(node).is(trait::compares)) return true;
      if (arriving.is_linear && is_part_of_softmax(graph_, node)) return true;
      errors_[node] = error_after(node, arriving, positions.size());
      ahead.insert(graph_.users_of(node).begin(), graph_.users_of(node).end());
    }
    return false;
  }

 private:
  struct Error {
    bool is_linear = false;       ///< Whether the value is still the saved tensor, shifted or scaled.
    bool may_cross_zero = false;  ///< The saved tensor itself cannot: at a pole, its bound is relative.
  };

  [[nodiscard]] std::vector<std::size_t> positions_with_error(NodeNumber node) const {
    std::vector<std::size_t> positions;
    for (std::size_t position = 0; position < graph_[node].arguments.size(); ++position) {
      const auto source = graph_[node].arguments[position].node;
      if (source && errors_.contains(*source)) positions.push_back(position);
    }
    return positions;
  }

  [[nodiscard]] bool crosses_pole(NodeNumber node, const std::vector<std::size_t>& positions) const {
    return std::ranges::any_of(positions, [&](std::size_t position) {
      return is_at_pole(graph_, node, position) &&
             errors_.at(*graph_[node].arguments[position].node).may_cross_zero;
    });
  }

  [[nodiscard]] bool reads_saved(NodeNumber node) const {
    return std::ranges::any_of(graph_[node].sources,
                               [&](NodeNumber source) { return graph_.producer_of(source) == placeholder_; });
  }

  [[nodiscard]] Error error_in_sources(NodeNumber node) const {
    Error all;
    for (const NodeNumber source : graph_[node].sources) {
      const auto found = errors_.find(source);
      if (found == errors_.end()) continue;
      all.is_linear |= found->second.is_linear;
      all.may_cross_zero |= found->second.may_cross_zero;
    }
    return all;
  }

  [[nodiscard]] Error error_after(NodeNumber node, Error arriving, std::size_t arguments_with_error) const {
    if (graph_.is_copy(node)) return arriving;
    const Operator& op = graph_.op(node);
    const bool is_linear = op.is(trait::adds | trait::subtracts | trait::selects) ||
                           (op.is(trait::scales) && arguments_with_error == 1);
    const bool may_cancel = arriving.may_cross_zero || reads_saved(node) || !op.is(trait::keeps_positive);
    return {.is_linear = arriving.is_linear && is_linear,
            .may_cross_zero = may_cancel && !is_positive(graph_, node)};
  }

  const TracedGraph& graph_;
  NodeNumber placeholder_;
  std::map<NodeNumber, Error> errors_;
};

}  // namespace

NodeSet recomputed_nodes(const TracedGraph& backward) {
  NodeSet gradients;
  for (const NodeNumber node : backward.placeholders()) {
    if (backward[node].label.starts_with("tangents")) gradients.insert(node);
  }
  gradients = backward.descendants(gradients);
  NodeSet others;
  for (const NodeNumber node : backward.numbers()) {
    if (!gradients.contains(node)) others.insert(node);
  }
  return others;
}

NodeSet endangered_values(const TracedGraph& forward) {
  NodeSet values;
  for (const NodeNumber hazard : forward.numbers()) {
    if (!may_endanger(forward.shared_node(hazard))) continue;
    for (const auto& [node, safeguard] : endangered_by(forward.shared_graph(), hazard)) {
      if (safeguard != Safeguard::exact) continue;
      if (forward.op(node).is(trait::saturates)) values.insert(node);
      if (whole_exponent(forward.shared_node(node)))
        values.insert(forward.producer_of(forward[node].sources.front()));
    }
  }
  return values;
}

std::vector<ReadingNode> readers_of(const GraphPair& graphs, const SavedValue& saved,
                                    const NodeSet& recomputed) {
  const NodeNumber placeholder = saved.placeholder.value();
  std::vector<ReadingNode> readers;
  const auto add = [&](Role role, NodeNumber node) {
    if (std::ranges::count(readers, role, &ReadingNode::role) == 0) readers.push_back({role, node});
  };
  std::vector<Operand> operands;
  find_operands(graphs.backward, placeholder, operands);
  const Origin origin = origin_of(graphs.forward, saved.node);
  for (const Operand& operand : operands) add(role_of(graphs.backward, operand, origin), operand.node);
  if (ErrorTrace(graphs.backward, placeholder).is_amplified(recomputed)) add(Role::delicate, placeholder);
  return readers;
}

}  // namespace comet::compiled
