// How the sampler knows a parameter again in a later pass, and which values of its gradient it looks at.
#pragma once

#include <cstdint>
#include <map>
#include <span>

#include "policy/graph/graph.hpp"
#include "policy/place.hpp"

namespace comet {

struct PlacedNode {
  NodeNumber number = 0;
  PlaceId place = nowhere;  ///< One at which it saved a tensor.
};

/// Names each leaf by where it is first read: the place, the operator and the input. Its address would not
/// do, since a program may copy its model in each step, and a new parameter may get a dead one's address.
///
/// `nodes` are a pass's, in the order in which they were made. One with no place goes by the last place
/// before it. `sizes` and the result are by the `Input::node` of each leaf.
std::map<NodeNumber, std::uint64_t> name_parameters(const Graph& graph, std::span<const PlacedNode> nodes,
                                                    const std::map<NodeNumber, std::uint64_t>& sizes);

/// The sampler estimates the variance of a gradient of `size` values from every so many of them.
std::uint64_t coordinate_stride(std::uint64_t size);

/// Its other estimate compares the halves of the batch, and must know whether a layer's output gradient has
/// come through batch norm. It has if the energy of its channels' means, times the batch, is below this share
/// of its own.
inline constexpr double centred_share = 1e-3;

}  // namespace comet
