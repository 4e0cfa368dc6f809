// Finds where a small error in a saved tensor could ruin the gradient.
//
// A sample shows that only after the harm is done, and may miss an error that is rare and huge.
//
// Most bounds let a value err by a share of its neighbours' size. That is harmless while the gradient that
// multiplies the error is of one size too, and while the result does not cancel. Three things break this:
//   - A pole, as in log(p): the gradient is huge just where the slope that gave p is tiny.
//   - A factor that spans orders of magnitude, as in (x - mean)^2 * exp(-s).
//   - A difference of two functions of one value, as in x - tanh(x).
// Each endangers all that leads to it, back to the last layer, which mixes values of both signs. The first
// two endanger the rest of their formula too.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "policy/graph/graph.hpp"

namespace comet {

/// Of a square or a higher whole power.
std::optional<int> whole_exponent(const Node& node);

/// The input that must stay clear of this node's pole. A whole power has none.
std::optional<Input> input_at_pole(const Node& node);

/// Whether it is a square, an exponential or the like, whatever its inputs are.
bool is_always_positive(const Node& node);

/// Whether it has a pole, and what it reads there is not a sum or product in which nothing can cancel.
bool may_reach_pole(const Graph& graph, const Node& node);

/// Of a tensor of this shape, over `dims`, which may count from the end. No `dims` stands for all.
Reduction reduction_of(std::span<const std::int64_t> shape, std::span<const std::int64_t> dims);

/// How far the tensors that a node saved can be trusted to a bound.
enum class Safeguard : std::uint8_t {
  none,
  until_measured,  ///< They stay exact until a sample has shown what they bear.
  exact,
};

struct Endangered {
  NodeNumber node = 0;
  Safeguard safeguard = Safeguard::none;

  bool operator==(const Endangered&) const = default;
};

/// Whether `endangered_by` could find anything. It is quick.
bool may_endanger(const Node& node);

/// The nodes that the node of this number endangers, perhaps itself among them.
std::vector<Endangered> endangered_by(const Graph& graph, NodeNumber number);

/// The nodes that a pole at `input` would endanger. `safeguard` says how sure it is that there is one.
std::vector<Endangered> endangered_before(const Graph& graph, const Input& input, Safeguard safeguard);

}  // namespace comet
