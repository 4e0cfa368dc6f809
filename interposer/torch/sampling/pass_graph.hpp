// The graph of a backward pass that is being sampled, with PyTorch's object for each node.
#pragma once

#include <cstdint>
#include <limits>
#include <map>
#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "interposer/torch/pytorch/internals.hpp"
#include "policy/graph/graph.hpp"

namespace comet::pytorch {

/// It numbers nodes and leaves itself, since autograd's numbers repeat in a graph that several threads built.
class PassGraph {
 public:
  /// With all that lies behind `roots`.
  void fill(std::span<const Object> roots);

  [[nodiscard]] const Graph& graph() const { return graph_; }
  /// All but the leaves, oldest first.
  [[nodiscard]] std::span<const NodeNumber> nodes() const { return nodes_; }
  [[nodiscard]] const Node& node(NodeNumber number) const;
  /// For a leaf, the node that accumulates its gradient.
  [[nodiscard]] const Object& object(NodeNumber number) const { return objects_.at(number); }
  [[nodiscard]] std::optional<NodeNumber> find(const Object& node) const;
  /// One that no node has.
  NodeNumber spare_number() { return objects_.size() + spare_numbers_++; }

  /// Looks up which nodes hold tensors that the core follows, and names the parameters by those tensors'
  /// places.
  void find_places();
  [[nodiscard]] bool holds_followed_tensor(NodeNumber number) const { return places_.contains(number); }
  /// What the sampler knows this leaf by. Without `find_places`, it holds only within the pass.
  [[nodiscard]] std::uint64_t name_of(const Input& leaf) const;

 private:
  Input identify(const Object& target, std::uint32_t result);

  Graph graph_{std::numeric_limits<std::size_t>::max()};
  std::vector<Object> objects_;
  std::unordered_map<PyObject*, NodeNumber> numbers_;
  std::vector<NodeNumber> nodes_, leaves_;
  std::vector<NodeNumber> autograd_numbers_;  ///< Beside `objects_`.
  std::unordered_map<NodeNumber, PlaceId> places_;
  std::map<NodeNumber, std::uint64_t> names_;
  NodeNumber spare_numbers_ = 0;
};

}  // namespace comet::pytorch
