// Tells weights from activations, however a script makes them.
//
// An error in a weight reaches the gradient of every sample alike, so it does not average out over a batch.
#pragma once

#include "policy/graph/graph.hpp"

namespace comet {

/// Whether it is a parameter, or is computed from parameters and constants with no data passing a layer: a
/// cast, a masked, normalised or quantised weight, a merged adapter, a gathered shard or a choice among
/// experts.
bool is_made_of_weights(const Graph& graph, const Input& input);

/// Whether it is a matrix product of which one side is an activation. If the other is a constant, that is a
/// frozen weight, perhaps just dequantised. Beside a weight, a constant is the batch.
bool multiplies_activation(const Graph& graph, const Node& node);

}  // namespace comet
