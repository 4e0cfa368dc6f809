// What a compiled backward graph does with each saved tensor.
#pragma once

#include <vector>

#include "policy/compiled/traced_graph.hpp"
#include "policy/place.hpp"

namespace comet::compiled {

/// A node of the backward graph that reads a saved tensor.
struct ReadingNode {
  Role role;
  NodeNumber node;
};

/// The nodes that no gradient flows into: they compute values of the forward pass again.
NodeSet recomputed_nodes(const TracedGraph& backward);

/// The first reader for each role that a saved tensor has. `saved.placeholder` must be present.
///
/// One role is `delicate` if values that are computed again from it meet a threshold or a pole, or are
/// log-probabilities.
std::vector<ReadingNode> readers_of(const GraphPair& graphs, const SavedValue& saved,
                                    const NodeSet& recomputed);

/// The nodes whose results give a slope that may vanish before a hazard, if they are saved: see
/// policy/graph/hazards.hpp.
NodeSet endangered_values(const TracedGraph& forward);

}  // namespace comet::compiled
