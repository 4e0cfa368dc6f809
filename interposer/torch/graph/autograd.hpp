// The one walk over autograd's graph. It turns PyTorch's nodes into the core's.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "interposer/torch/pytorch/internals.hpp"
#include "policy/graph/graph.hpp"

namespace comet::pytorch {

/// What holds for every node of one class. It is worked out once, and never destroyed.
struct NodeClass {
  /// A field in which such a node saves tensors.
  struct Field {
    std::string name;
    Object slot_attribute,
        value_attribute;  ///< The names under which it shows the field, packed and unpacked.
  };

  const Operator* op = &unlisted_operator();
  bool is_custom = false;
  bool has_dims = false, has_input_shape = false;  ///< Whether it shows them.
  std::string name;  ///< Empty for a Python function, whose class the script may make anew at any time.
  std::vector<Field> fields;  ///< Those that usually hold activations come first.
  std::vector<Object>
      setting_attributes;  ///< One for each of the operator's settings; empty where it has none.

  static const NodeClass& of(const Object& node);
};

/// As rules and the report name it: "Relu" for ReluBackward0.
std::string operator_name(const Object& node);

/// A list of dimensions or the like, as a node shows it. It shows -1 as 2^64 - 1.
std::vector<std::int64_t> signed_integers(const Object& tuple);
/// The argument `dim` of a reduction. Empty if it reduces all.
std::vector<std::int64_t> reduced_dims(const Object& node);

/// What a gradient's edge leads to. `target` is a node or None.
Input input_from(const Object& target, std::uint32_t result = 0);

/// A node that a walk has reached.
struct Reached {
  Object node;
  NodeNumber number = 0;
  const NodeClass* node_class = nullptr;
};

/// Visits each node behind `roots` for which `is_wanted` holds, going no further back from any other. `visit`
/// must make `is_wanted` false for its node. The nodes that accumulate a leaf's gradient are only edges.
/// `identify` gives nodes their numbers.
void walk(std::span<const Object> roots, const std::function<bool(NodeNumber)>& is_wanted,
          const std::function<void(Reached, const Node&)>& visit,
          const std::function<Input(const Object&, std::uint32_t)>& identify = input_from);

}  // namespace comet::pytorch
