// Which operator computed what from what. Taps fill it in, and the other files here put questions to it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "policy/operators/operator.hpp"

namespace comet {

/// Grows in the order in which nodes are made.
using NodeNumber = std::uint64_t;

/// Where one of a node's inputs comes from.
struct Input {
  enum class Kind : std::uint8_t {
    constant,   ///< A number, or a tensor that needs no gradient.
    leaf,       ///< A tensor that needs a gradient, and that no node computed.
    parameter,  ///< A leaf that is a model's weight.
    node,
  };

  Kind kind = Kind::constant;
  NodeNumber node = 0;
  std::uint32_t result = 0;  ///< Which of that node's results.

  bool operator==(const Input&) const = default;
};

/// An argument that is a number, or one for each dimension. A single number is both first and last.
struct Setting {
  double first = 0, last = 0;
};

/// What a sum, a mean or a norm runs over.
struct Reduction {
  std::uint64_t values = 0;  ///< For each result. 0 if that is not known.
  bool covers_rows = false;  ///< Whether the last dimension is among those that it reduces.
};

/// Where a node lies among the model's blocks. See blocks.hpp.
struct BlockPosition {
  std::uint32_t depth = 0;   ///< Layers on the longest path that leads to its result.
  std::uint32_t layers = 0;  ///< Those of them that come after the input of its block.
  bool is_block_input = false;
};

struct Node {
  const Operator* op = &unlisted_operator();
  bool is_custom = false;  ///< Whether its backward is the program's own code.
  bool saves_tensors = false;
  bool saves_activations =
      false;                ///< Of a custom node, once it is labelled: large tensors other than weights.
  bool broadcasts = false;  ///< Of a product or a quotient, once it is labelled: one side is far smaller.
  bool has_spread_constant = false;  ///< Once it is labelled: see value_checks.hpp.
  Reduction reduction;
  BlockPosition block;  ///< Set only under a policy that may compute whole blocks again.
  std::vector<Input> inputs;
  /// One for each name in `op->settings`. One that is a tensor, or was not given, is absent.
  std::vector<std::optional<Setting>> settings;

  [[nodiscard]] std::optional<Setting> setting(std::string_view name) const;
};

class Graph {
 public:
  /// It holds nodes whose numbers lie less than `capacity` apart. A newer one takes an older one's room.
  explicit Graph(std::size_t capacity) : capacity_(capacity) {}

  [[nodiscard]] std::size_t capacity() const { return capacity_; }
  void add(NodeNumber number, const Node& node);
  /// Each gives null for what is not a node that it holds.
  [[nodiscard]] const Node* find(NodeNumber number) const;
  [[nodiscard]] Node* find(NodeNumber number) {
    return const_cast<Node*>(std::as_const(*this).find(number));
  }  // NOLINT(*-const-cast)
  [[nodiscard]] const Node* find(const Input& input) const {
    return input.kind == Input::Kind::node ? find(input.node) : nullptr;
  }

  /// What `input` is a copy or a view of, through a few nodes that only rearrange or cast; else itself.
  [[nodiscard]] Input origin_of(Input input) const;

 private:
  struct Slot {
    std::optional<NodeNumber> number;
    Node node;
  };

  std::size_t capacity_;
  std::vector<Slot> slots_;
};

}  // namespace comet
