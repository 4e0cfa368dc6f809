// PyTorch as the extension sees it: through its Python objects, so that one build serves every version.
//
// Many of these names are private. They are all looked up at start, and a missing one makes the tap step
// aside.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

#include "interposer/torch/python/convert.hpp"
#include "policy/graph/graph.hpp"

namespace comet::pytorch {

using python::Object;
using python::operator""_name;

class Internals {
 public:
  const Object torch = Object::import("torch");
  const Object c_module = torch.lookup("_C");

  const Object tensor_class = torch.lookup("Tensor");
  const Object parameter_class = torch.lookup("nn.Parameter");
  const Object storage_class = torch.lookup("UntypedStorage");
  const Object empty = torch.lookup("empty");
  const Object negative_view = torch.lookup("_neg_view");

  const Object builtin_nodes = c_module.lookup("_functions");
  const Object accumulator_class = builtin_nodes.lookup("AccumulateGrad");
  const Object clone_node_class = builtin_nodes.lookup("CloneBackward0");
  const Object custom_node_class = torch.lookup("autograd.function.BackwardCFunction");
  /// Whether a node shows what the pack hook returned, as it does from PyTorch 2.10 on.
  const bool shows_packed_objects = static_cast<bool>(c_module.lookup_optional("_autograd.SavedTensor.data"));

  // The stack of saved-tensor hooks, before the adapter wraps these. PyTorch shows its top from 2.8 on.
  const Object push_hooks = c_module.lookup("_autograd._push_saved_tensors_default_hooks");
  const Object pop_hooks = c_module.lookup("_autograd._pop_saved_tensors_default_hooks");
  const Object top_hooks = c_module.lookup_optional("_autograd._top_saved_tensors_default_hooks");

  // The code of the Python functions that the tap looks for on the stack.
  const Object module_call = torch.lookup("nn.Module._wrapped_call_impl.__code__");
  const Object module_dispatch = torch.lookup("nn.Module._call_impl.__code__");
  const Object engine_call =
      Object::import("comet_runtime._workarounds.engine").lookup("Engine.run_backward.__code__");

  /// The number that this thread's next node will get.
  [[nodiscard]] NodeNumber next_node_number() const { return next_node_number_().as<NodeNumber>(); }
  /// The node that the engine is running on this thread, or None.
  [[nodiscard]] Object current_node() const { return current_node_(); }
  [[nodiscard]] bool is_inside_backward() const { return current_pass_().as<std::int64_t>() != -1; }
  [[nodiscard]] bool is_grad_enabled() const { return is_grad_enabled_().as<bool>(); }
  [[nodiscard]] bool is_compiled_autograd() const;

  /// Whether the tensor is no more than a view of real memory.
  [[nodiscard]] bool is_plain(const Object& tensor) const;
  /// How many tensors, and Python storage objects, hold the storage at this address.
  [[nodiscard]] std::size_t use_count(std::uintptr_t storage_address) const;
  [[nodiscard]] std::int64_t reference_count(const Object& object) const {
    return reference_count_(object).as<std::int64_t>();
  }
  /// Empty unless the module has been imported.
  [[nodiscard]] Object imported(python::Name module) const;

 private:
  const Object next_node_number_ = c_module.lookup("_autograd._get_sequence_nr");
  const Object current_node_ = c_module.lookup("_current_autograd_node");
  const Object current_pass_ = c_module.lookup("_current_graph_task_id");
  const Object is_grad_enabled_ = c_module.lookup("is_grad_enabled");
  const Object use_count_ = c_module.lookup_optional("_storage_Use_Count");
  const Object strided_ = torch.lookup("strided");
  const Object is_functional_ = torch.lookup("_is_functional_tensor");
  const Object has_storage_ = c_module.lookup("_has_storage");
  const Object is_transformed_ = c_module.lookup("_functorch.is_functorch_wrapped_tensor");
  const Object reference_count_ = Object::import("sys").lookup("getrefcount");
  const Object modules_ = Object::import("sys").lookup("modules");
};

/// Throws the first time, if PyTorch lacks a name.
const Internals& internals();

/// Throws unless PyTorch behaves as a self-test expects.
inline void require(bool holds, const std::string& what) {
  if (!holds) throw std::runtime_error("self-test failed: " + what);
}

inline NodeNumber number_of(const Object& node) { return node.call("_sequence_nr"_name).as<NodeNumber>(); }
/// It counts in-place changes, and is shared by a tensor's views and aliases.
inline std::int64_t version_of(const Object& tensor) {
  return tensor.attr("_version"_name).as<std::int64_t>();
}
inline std::uintptr_t address_of(const Object& storage) {
  return storage.attr("_cdata"_name).as<std::uintptr_t>();
}

}  // namespace comet::pytorch
