#include "policy/graph/hazards.hpp"

#include <algorithm>
#include <cmath>
#include <iterator>

namespace comet {
namespace {

// How many nodes back a proof that a value is positive may go.
constexpr int deepest_proof = 6;
constexpr double largest_exponent = 1 << 20;
// A sum of this many squares is never much smaller than its terms' errors.
constexpr std::uint64_t least_statistic = 16;
// These bound the work for one node. A formula has fewer nodes; what goes on is a stream of residual blocks.
constexpr std::size_t most_endangered = 256;
constexpr std::size_t longest_formula = 24;

bool is_positive(const Graph& graph, const Input& input, int depth) {
  if (input.kind == Input::Kind::constant) return true;  // Such as the epsilon under a root.
  const Node* node = graph.find(input);
  if (node == nullptr || depth == 0) return false;
  if (is_always_positive(*node)) return true;
  return node->op->is(trait::keeps_positive) && std::ranges::all_of(node->inputs, [&](const Input& each) {
           return is_positive(graph, each, depth - 1);
         });
}

bool is_square(const Node& node) {
  return whole_exponent(node) == 2 ||
         (node.op->is(trait::multiplies) && node.inputs.size() == 2 && node.inputs[0] == node.inputs[1]);
}

bool is_exponential(const Node& node) {
  return node.op->is(trait::spreads) && !node.op->pole && !node.op->is(trait::saturates);
}

/// Whether it is part of a formula, and its slope comes from a tensor of its own size that it saved.
bool saves_slope(const Node& node) {
  return node.saves_tensors && !node.op->is(trait::layer) && !node.broadcasts;
}

bool is_not_understood(const Node& node) {
  return node.is_custom ? node.saves_activations : node.saves_tensors && node.op == &unlisted_operator();
}

/// The one input that is not a constant, if there is just one.
std::optional<Input> sole_variable(const Node& node) {
  const auto is_variable = [](const Input& input) { return input.kind != Input::Kind::constant; };
  if (std::ranges::count_if(node.inputs, is_variable) != 1) return std::nullopt;
  return *std::ranges::find_if(node.inputs, is_variable);
}

/// Whether it sums many squares or exponentials, as a normalisation or a softmax does.
bool is_statistic(const Graph& graph, const Node& node) {
  if (node.reduction.values < least_statistic || node.inputs.empty()) return false;
  if (node.op->is(trait::reduces_squares)) return true;
  const Node* term = graph.find(graph.origin_of(node.inputs.front()));
  return term != nullptr && (is_square(*term) || is_exponential(*term));
}

/// Whether it is a function of one statistic and constants, such as a normalisation's divisor.
bool follows_from_statistic(const Graph& graph, Input input) {
  for (std::size_t nodes = 0; nodes < longest_formula; ++nodes) {
    const Node* node = graph.find(input);
    if (node == nullptr || node->op->is(trait::layer)) break;
    if (is_statistic(graph, *node)) return true;
    const auto variable = sole_variable(*node);
    if (!variable) break;
    input = *variable;
  }
  return false;
}

/// `input`'s node and those before it, nearest first, up to `most`. It goes past those for which `passes`
/// holds.
template <class Passes>
std::vector<NodeNumber> nodes_before(const Graph& graph, const Input& input, std::size_t most,
                                     Passes passes) {
  std::vector<NodeNumber> nodes;
  if (graph.find(input) != nullptr) nodes.push_back(input.node);
  for (std::size_t index = 0; index < nodes.size() && nodes.size() < most; ++index) {
    const Node& node = *graph.find(nodes[index]);
    if (!passes(node)) continue;
    for (const Input& earlier : node.inputs) {
      if (graph.find(earlier) != nullptr && std::ranges::find(nodes, earlier.node) == nodes.end()) {
        nodes.push_back(earlier.node);
      }
    }
  }
  return nodes;
}

/// Whether its values may span orders of magnitude, as an exponential's or a reciprocal's do.
bool is_spread(const Graph& graph, const Input& input) {
  const auto keeps_spread = [](const Node& node) {
    return node.op->is(trait::value_by_value | trait::rearranges | trait::casts) &&
           (!node.op->is(trait::adds | trait::subtracts) || sole_variable(node));
  };
  return std::ranges::any_of(nodes_before(graph, input, longest_formula, keeps_spread), [&](NodeNumber each) {
    const Node& node = *graph.find(each);
    if (!node.op->is(trait::spreads)) return false;
    if (!node.op->pole) return true;
    const auto at_pole = input_at_pole(node);
    return at_pole && at_pole->kind == Input::Kind::node && !follows_from_statistic(graph, *at_pole);
  });
}

/// Whether it is a product or a quotient of two variables, one of which scales the other by orders of
/// magnitude.
bool has_spread_factor(const Graph& graph, const Node& node) {
  if (node.inputs.size() != 2 || !node.op->is(trait::scales) || node.broadcasts || sole_variable(node)) {
    return false;
  }
  if (const auto divisor = input_at_pole(node)) return !follows_from_statistic(graph, *divisor);
  return is_spread(graph, node.inputs[0]) || is_spread(graph, node.inputs[1]);
}

/// Whether a formula with a huge slope in some places gave it. There the next slope tends to be tiny, as in
/// tanh(1 / x) or sqrt(x)^2, and its error is multiplied on the way back.
bool is_steep(const Graph& graph, const Input& input) {
  const auto is_link = [](const Node& node) {
    const bool joins = node.broadcasts || node.op->is(trait::adds | trait::subtracts);
    return !node.op->is(trait::layer) && !node.is_custom && (!joins || sole_variable(node));
  };
  return std::ranges::any_of(nodes_before(graph, input, longest_formula, is_link), [&](NodeNumber each) {
    const Node& node = *graph.find(each);
    if (node.has_spread_constant || is_exponential(node)) return true;
    const auto at_pole = input_at_pole(node);
    return at_pole && at_pole->kind != Input::Kind::constant && !follows_from_statistic(graph, *at_pole);
  });
}

bool is_difference(const Graph& graph, const Node& node) {
  const auto is_negated = [&](const Input& input) {
    const Node* source = graph.find(input);
    return source != nullptr && source->op->is(trait::negates);
  };
  return node.inputs.size() >= 2 &&
         (node.op->is(trait::subtracts) ||
          (node.op->is(trait::adds) && std::ranges::any_of(node.inputs, is_negated)));
}

/// Where both sides come from one value, their slopes cancel, but the errors in them do not.
void add_cancelling_nodes(const Graph& graph, const Node& difference, std::vector<Endangered>& found) {
  const auto is_formula = [](const Node& node) { return !node.op->is(trait::layer); };
  auto first = nodes_before(graph, difference.inputs[0], longest_formula, is_formula);
  auto second = nodes_before(graph, difference.inputs[1], longest_formula, is_formula);
  std::ranges::sort(first);
  std::ranges::sort(second);
  std::vector<NodeNumber> shared;
  std::ranges::set_intersection(first, second, std::back_inserter(shared));
  if (shared.empty()) return;
  for (const auto& side : {first, second}) {
    for (const NodeNumber node : side) {
      if (node > shared.back() && is_formula(*graph.find(node))) found.push_back({node, Safeguard::exact});
    }
  }
}

/// Follows a hazard against the direction of the forward pass.
class Upstream {
 public:
  Upstream(const Graph& graph, Safeguard safeguard, std::vector<Endangered>& found)
      : graph_(graph), safeguard_(safeguard), found_(found) {}

  void visit_from(const Input& input) {
    const auto nodes =
        nodes_before(graph_, input, most_endangered, [&](const Node& node) { return passes(node); });
    for (std::size_t index = 0; index < nodes.size(); ++index) {
      const Node& node = *graph_.find(nodes[index]);
      if (is_statistic(graph_, node)) {
        add_terms(nodes[index], node);
      } else if (passes(node)) {
        found_.push_back({nodes[index], safeguard_});
      } else if (index < longest_formula && safeguard_ == Safeguard::exact) {
        // The last layer meets a gradient with a few huge values, but its error is in no special place.
        found_.push_back({nodes[index], Safeguard::until_measured});
      }
    }
  }

 private:
  /// A weighted sum of positive values, as in a filter bank, can still be tiny. One of mixed signs is tiny
  /// only by chance, and then its terms are not.
  [[nodiscard]] bool passes(const Node& node) const {
    if (is_statistic(graph_, node)) return false;
    if (!node.is_custom && !node.op->is(trait::layer)) return true;
    return std::ranges::all_of(node.inputs,
                               [&](const Input& input) { return is_positive(graph_, input, deepest_proof); });
  }

  /// A bound follows a row's size, so it suits the terms of a statistic of rows. But a whole row may
  /// saturate.
  void add_terms(NodeNumber number, const Node& statistic) {
    const Input terms = graph_.origin_of(statistic.inputs.front());
    if (!statistic.reduction.covers_rows) {
      found_.push_back({statistic.op->is(trait::reduces_squares) ? number : terms.node, safeguard_});
    }
    const auto is_link = [](const Node& node) {
      return !node.op->is(trait::layer) && (sole_variable(node) || is_square(node));
    };
    for (const NodeNumber each : nodes_before(graph_, terms, longest_formula, is_link)) {
      if (graph_.find(each)->op->is(trait::saturates)) found_.push_back({each, safeguard_});
    }
  }

  const Graph& graph_;
  Safeguard safeguard_;
  std::vector<Endangered>& found_;
};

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
  return whole_exponent(node).value_or(1) % 2 == 0 || is_square(node) || node.op->is(trait::positive);
}

bool may_reach_pole(const Graph& graph, const Node& node) {
  const auto input = input_at_pole(node);
  return input && !is_positive(graph, *input, deepest_proof);
}

Reduction reduction_of(std::span<const std::int64_t> shape, std::span<const std::int64_t> dims) {
  const auto rank = static_cast<std::int64_t>(shape.size());
  Reduction reduction{.values = 1};
  for (std::int64_t axis = 0; axis < rank; ++axis) {
    const auto is_axis = [&](std::int64_t dim) { return dim == axis || dim == axis - rank; };
    if (!dims.empty() && std::ranges::none_of(dims, is_axis)) continue;
    reduction.values *= static_cast<std::uint64_t>(shape[static_cast<std::size_t>(axis)]);
    reduction.covers_rows = axis == rank - 1;
  }
  return reduction;
}

bool may_endanger(const Node& node) {
  return node.op->pole || node.op->is(trait::scales | trait::adds | trait::subtracts) || saves_slope(node) ||
         is_not_understood(node);
}

std::vector<Endangered> endangered_before(const Graph& graph, const Input& input, Safeguard safeguard) {
  std::vector<Endangered> found;
  Upstream(graph, safeguard, found).visit_from(input);
  return found;
}

std::vector<Endangered> endangered_by(const Graph& graph, NodeNumber number) {
  std::vector<Endangered> found;
  const Node* node = graph.find(number);
  if (node == nullptr) return found;
  if (is_not_understood(*node)) {
    for (const Input& input : node->inputs)
      Upstream(graph, Safeguard::until_measured, found).visit_from(input);
  } else if (node->has_spread_constant || has_spread_factor(graph, *node)) {
    found.push_back({number, Safeguard::exact});
    for (const Input& input : node->inputs) Upstream(graph, Safeguard::exact, found).visit_from(input);
  } else if (const auto at_pole = input_at_pole(*node)) {
    Upstream(graph, Safeguard::exact, found).visit_from(*at_pole);
  } else if (is_difference(graph, *node)) {
    add_cancelling_nodes(graph, *node, found);
  }
  if (saves_slope(*node) &&
      std::ranges::any_of(node->inputs, [&](const Input& input) { return is_steep(graph, input); })) {
    found.push_back({number, Safeguard::exact});
  }
  return found;
}

}  // namespace comet
