// Finds the inputs of a model's blocks in its graph. They are stored, and what lies between two of them can
// be computed again.
//
// A block ends where a skip connection joins its branch. A stretch with no such join is cut every few layers.
#pragma once

#include "policy/graph/graph.hpp"

namespace comet {

/// The nodes that `node` reads must have their positions.
BlockPosition position_of(const Graph& graph, const Node& node);

}  // namespace comet
