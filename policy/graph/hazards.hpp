// Finds where a small error in a saved tensor could ruin the gradient.
//
// A sample shows that only after the harm is done, and may miss an error that is rare and huge.
#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "policy/graph/graph.hpp"

namespace comet {

/// The most nodes that are looked at between a flat operator and one with a pole.
inline constexpr std::size_t hazard_reach = 8;

/// Of a square or a higher whole power.
std::optional<int> whole_exponent(const Node& node);

/// The input that must stay clear of this node's pole. A whole power has none.
std::optional<Input> input_at_pole(const Node& node);

/// Whether it is a square, an exponential or the like, whatever its inputs are.
bool is_always_positive(const Node& node);

/// Whether it has a pole, and what it reads there is not a sum or product in which nothing can cancel.
bool may_reach_pole(const Graph& graph, const Node& node);

/// The flat operators whose results reach this node's pole with nothing in between that averages. Where their
/// slope vanishes the node's may be huge, and it would multiply the error in theirs.
std::vector<NodeNumber> flat_nodes_before_pole(const Graph& graph, const Node& node);

}  // namespace comet
