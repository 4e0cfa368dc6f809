// Builds graphs as the tap would describe those that torch.compile traces.
#pragma once

#include <string>
#include <vector>

#include "policy/compiled/traced_graph.hpp"

namespace comet::compiled {

/// A contiguous tensor of 32-bit floats.
TracedTensor floats(const std::vector<std::int64_t>& shape = {1024, 256});
TracedTensor booleans(const std::vector<std::int64_t>& shape = {1024, 256});

/// An argument as a test writes it: a node, a number such as `1.0`, or a name and a list of numbers.
struct Given : Argument {
  // NOLINTBEGIN(google-explicit-constructor)
  Given(NodeNumber source) : Argument{.node = source} {}
  Given(double number) : Argument{.numbers = {number}} {}
  // NOLINTEND(google-explicit-constructor)
  Given(const char* named, NodeNumber source) : Argument{.name = named, .node = source} {}
  Given(const char* named, const std::vector<double>& list) : Argument{.name = named, .numbers = list} {}
};

class Tracer {
 public:
  using Arguments = std::vector<Given>;

  NodeNumber input(const std::string& label, const TracedTensor& tensor = floats());
  /// Each calls an operator of ATen, with the tag that its name says.
  NodeNumber call(const std::string& name, const Arguments& arguments,
                  const std::optional<TracedTensor>& result = floats());
  NodeNumber pointwise(const std::string& name, const Arguments& arguments,
                       const TracedTensor& result = floats());
  NodeNumber view(const std::string& name, const Arguments& arguments, const TracedTensor& result = floats());
  /// `operator.getitem`.
  NodeNumber part(NodeNumber several, double index, const TracedTensor& result = floats());
  /// One of libcomet's operators.
  NodeNumber ours(const std::string& name, const Arguments& arguments);

  TracedNode& operator[](NodeNumber node) { return nodes_[node]; }
  [[nodiscard]] TracedGraph returning(const Arguments& results) const;

 private:
  std::vector<TracedNode> nodes_;
};

}  // namespace comet::compiled
