// A graph that torch.compile has traced, as the tap describes it. The other files here put questions to it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "policy/graph/graph.hpp"

namespace comet::compiled {

/// Nodes are numbered from 0 in the graph's order, so a set of them is in that order too.
using NodeList = std::vector<NodeNumber>;
using NodeSet = std::set<NodeNumber>;

struct TracedTensor {
  std::string dtype;  ///< As PyTorch prints it: "torch.float32".
  /// As it was while the graph was traced, with 0 for a size that depends on the data.
  std::vector<std::int64_t> shape;
  /// A name for each size. Two sizes are equal in every call if their names are. A fixed size is its digits.
  std::vector<std::string> size_names;
  std::vector<std::size_t> stride_order;  ///< Its dimensions, from the outermost in memory to the innermost.
  std::int64_t storage_values = 0;        ///< How many values its storage has room for.
  /// Whether the backward graph can compute its shape from its own inputs; and its strides and offset too.
  bool shape_is_known = true, layout_is_known = true;

  [[nodiscard]] std::int64_t values() const;
};

/// A positional argument.
struct Argument {
  std::string name;                ///< As in the operator's schema.
  std::optional<NodeNumber> node;  ///< If it is a node's result.
  std::vector<double> numbers;     ///< If it is a number, or a list of them.

  [[nodiscard]] bool is_number(double number) const { return numbers.size() == 1 && numbers[0] == number; }
};

struct TracedNode {
  enum class Kind : std::uint8_t {
    placeholder,
    operator_call,  ///< It calls an operator of PyTorch's dispatcher.
    function_call,  ///< It calls a Python function, such as `operator.getitem`.
    output,         ///< The last node. Its arguments are the graph's results.
    other,
  };

  Kind kind = Kind::other;
  std::string label;    ///< Unique in its graph. A saved tensor has the same in forward and in backward.
  std::string library;  ///< An operator's namespace, or a function's module.
  std::string name;     ///< Of what it calls, without an overload.
  std::vector<Argument> arguments;
  NodeList sources;                    ///< Every node that it reads, also in a list or by keyword, once.
  std::optional<TracedTensor> tensor;  ///< If its result is one strided tensor.
  /// What PyTorch says of its operator.
  bool is_view = false, is_pointwise = false, is_random = false, writes_to_input = false;
};

class TracedGraph {
 public:
  /// Throws std::invalid_argument unless each node reads only earlier ones, and the last is the output.
  explicit TracedGraph(std::vector<TracedNode> nodes);

  [[nodiscard]] NodeList numbers() const;
  [[nodiscard]] const TracedNode& operator[](NodeNumber node) const { return nodes_[node]; }
  [[nodiscard]] const TracedNode& output() const { return nodes_.back(); }
  [[nodiscard]] NodeList placeholders() const;
  [[nodiscard]] const NodeList& users_of(NodeNumber node) const { return users_[node]; }

  /// For the questions that eager code asks too. Its inputs are the positional arguments.
  [[nodiscard]] const Graph& shared_graph() const { return graph_; }
  [[nodiscard]] const Node& shared_node(NodeNumber node) const { return *graph_.find(node); }
  [[nodiscard]] const Operator& op(NodeNumber node) const { return *shared_node(node).op; }

  [[nodiscard]] bool is_call(NodeNumber node) const;
  /// Whether it calls this one of the operators that libcomet adds.
  [[nodiscard]] bool is_ours(NodeNumber node, std::string_view name) const;
  /// Whether its operator is a whole backward formula, such as convolution_backward.
  [[nodiscard]] bool is_backward_formula(NodeNumber node) const;
  /// Which of its source's several results it takes, if that is what it does.
  [[nodiscard]] std::optional<std::size_t> part_taken(NodeNumber node) const;
  [[nodiscard]] bool is_view(NodeNumber node) const;
  /// Whether it holds the values of its first source, perhaps in another layout or type.
  [[nodiscard]] bool is_copy(NodeNumber node) const;
  [[nodiscard]] bool is_elementwise(NodeNumber node) const {
    return is_copy(node) || nodes_[node].is_pointwise;
  }

  /// The node whose memory it lies in.
  [[nodiscard]] NodeNumber base_of(NodeNumber node) const;
  /// The node that computed its values.
  [[nodiscard]] NodeNumber producer_of(NodeNumber node) const;
  /// The roots, and all that is computed from them.
  [[nodiscard]] NodeSet descendants(NodeSet roots) const;

 private:
  std::vector<TracedNode> nodes_;
  std::vector<NodeList> users_;
  Graph graph_;
};

/// A tensor or a size that the forward graph returns for the backward graph's sake.
struct SavedValue {
  NodeNumber node;                        ///< In the forward graph.
  std::optional<NodeNumber> placeholder;  ///< In the backward graph.
};

/// What the partitioner returns.
struct GraphPair {
  TracedGraph forward, backward;
  std::size_t visible;  ///< The first so many results of the forward graph go to the script.

  [[nodiscard]] std::vector<SavedValue> saved_values() const;
};

}  // namespace comet::compiled
