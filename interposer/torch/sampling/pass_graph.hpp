// The graph of a backward pass that is being sampled, with PyTorch's object for each node.
#pragma once

#include <cstdint>
#include <limits>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <unordered_map>
#include <vector>

#include "interposer/torch/pytorch/internals.hpp"
#include "policy/graph/graph.hpp"

namespace comet::pytorch {

/// It numbers nodes and leaves itself, since autograd's numbers repeat in a graph that several threads built.
class PassGraph {
 public:
  /// What one pass adds to the graph.
  struct Part {
    std::vector<NodeNumber> nodes;  ///< Oldest first.
    /// Of a nested pass: its leaves that are no weights. They stand for tensors of the outer pass, so the
    /// graph shows them as nodes that lead nowhere, at which errors wait.
    std::vector<NodeNumber> ends;
  };

  /// With all that lies behind `roots`.
  Part fill(std::span<const Object> roots, bool is_nested = false);
  /// Lets go of PyTorch's objects, and so of the tensors that they hold.
  void release(const Part& part);

  [[nodiscard]] const Graph& graph() const { return graph_; }
  [[nodiscard]] const Node& node(NodeNumber number) const;
  /// For a leaf, the node that accumulates its gradient.
  [[nodiscard]] const Object& object(NodeNumber number) const { return objects_.at(number); }
  [[nodiscard]] std::optional<NodeNumber> find(const Object& node) const;
  /// The nodes and leaves that take the gradients of these tensors or edges.
  [[nodiscard]] std::set<NodeNumber> find_all(std::span<const Object> outputs) const;
  /// One that no node has.
  NodeNumber spare_number() { return --last_spare_number_; }

  /// Looks up which nodes hold tensors that the core follows, and names the parameters by those tensors'
  /// places.
  void find_places(std::span<const NodeNumber> nodes);
  /// The places of the probed tensors that these nodes may read.
  [[nodiscard]] std::set<PlaceId> places_read_by(const std::set<NodeNumber>& nodes) const;
  [[nodiscard]] bool holds_followed_tensor(NodeNumber number) const { return places_.contains(number); }
  /// What the sampler knows this leaf by. Without `find_places`, it holds only within the pass.
  [[nodiscard]] std::uint64_t name_of(const Input& leaf) const;

 private:
  Input identify(const Object& target, std::uint32_t result, std::vector<NodeNumber>* ends);

  Graph graph_{std::numeric_limits<std::size_t>::max()};
  std::vector<Object> objects_;
  std::unordered_map<PyObject*, NodeNumber> numbers_;
  std::vector<NodeNumber> leaves_;
  std::vector<NodeNumber> autograd_numbers_;  ///< Beside `objects_`.
  std::unordered_map<NodeNumber, PlaceId> places_;
  std::map<NodeNumber, std::uint64_t> names_;
  std::set<std::uint64_t> names_in_use_;
  NodeNumber last_spare_number_ = std::numeric_limits<NodeNumber>::max();
};

}  // namespace comet::pytorch
