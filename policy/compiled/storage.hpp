// Which of the tensors that a compiled graph saves are stored.
#pragma once

#include <cstddef>
#include <set>
#include <string>
#include <vector>

#include "policy/compiled/traced_graph.hpp"
#include "policy/place.hpp"

namespace comet::compiled {

/// One of a stored tensor's places, less where in the model it lies.
struct NamedReader {
  std::string op;  ///< As eager code would name it: "Convolution" for convolution_backward.
  Role role;

  bool operator==(const NamedReader&) const = default;
};

struct StoredTensor {
  NodeNumber node;                ///< In the forward graph.
  NodeNumber producer;            ///< The node of the forward graph that computed its values.
  std::vector<SavedValue> views;  ///< The saved tensors that lie in it: itself, or several that fill it.
  NodeNumber needed_at;           ///< The first node of the backward graph that reads any of them.
  std::vector<NamedReader> readers;
};

/// By its type and size alone.
bool is_worth_storing(const TracedGraph& graph, NodeNumber node);

/// `weights` says which of the forward graph's inputs are the model's own.
std::vector<StoredTensor> tensors_to_store(const GraphPair& graphs, const std::set<std::size_t>& weights);

}  // namespace comet::compiled
