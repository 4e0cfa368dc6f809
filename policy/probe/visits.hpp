// Which nodes of a backward pass a tap visits for the sampler, and where their gradients go.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "policy/graph/graph.hpp"
#include "policy/schedule.hpp"

namespace comet {

/// What the sampler wants to know of a backward pass.
enum class Interest : std::uint8_t {
  finiteness,  ///< Whether the earliest layer's gradient is finite.
  gradients,   ///< A few values of every parameter's gradient.
  noise,       ///< Those, and the error that compression adds to them.
  layers,      ///< Those, and the operands of convolutions, fully connected layers and normalisations.
};

/// For a method that samples at all.
Interest interest_in(Pass pass, const Needs& needs);

/// The leaf that `input` is, or is a mere copy or view of.
std::optional<Input> leaf_behind(const Graph& graph, const Input& input);

/// Whether its backward hands a gradient on, changed in layout alone. Half of a transformer's nodes do. They
/// get no visit: whoever has an error for one runs it on the spot.
bool only_rearranges(const Node& node);

/// Whether a probe may run its backward once more. The program's own code may have side effects.
bool may_run_again(const Node& node);

struct Visits {
  /// To carry an error through it, so that the scratch memory is gone when its real results take theirs.
  /// The program's own code may instead run a pass inside this one, and the error must follow it there.
  bool before = false;
  bool after = false;

  bool operator==(const Visits&) const = default;
};

/// When the node of this number is visited. For finiteness, only the earliest such node is.
Visits visits_to(const Graph& graph, NodeNumber number, Interest interest);

/// One step against the direction of the forward pass.
struct Hop {
  NodeNumber from = 0;
  std::size_t input = 0;

  bool operator==(const Hop&) const = default;
};

struct Route {
  std::vector<Hop> hops;  ///< The first starts at a root. There is none if a root is the end.
  NodeNumber end = 0;
};

/// The way to a node far upstream that reads a leaf: a gradient that is not finite anywhere is seldom finite
/// there. It always takes the oldest node, and so every skip connection.
std::optional<Route> route_to_earliest_layer(const Graph& graph, std::span<const NodeNumber> roots);

}  // namespace comet
