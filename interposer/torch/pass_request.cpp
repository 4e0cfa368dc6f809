#include "interposer/torch/pass_request.hpp"

#include <algorithm>

namespace comet::pytorch {
namespace {

bool is_tensor(const Object& output) { return output.inherits(internals().tensor_class); }

/// Absent unless it is a tuple of tensors and edges.
std::optional<std::vector<Object>> as_outputs(const Object& given) {
  if (!PyTuple_Check(given.get())) return std::nullopt;
  auto outputs = given.as<std::vector<Object>>();
  const auto is_output = [](const Object& each) {
    return is_tensor(each) || PyObject_HasAttr(each.get(), "node"_name.string) != 0;
  };
  return std::ranges::all_of(outputs, is_output) ? std::optional(std::move(outputs)) : std::nullopt;
}

}  // namespace

Object node_of(const Object& output) { return output.attr(is_tensor(output) ? "grad_fn"_name : "node"_name); }

Object leaf_of(const Object& output) {
  const Object node = node_of(output);
  if (node.has_type(internals().accumulator_class)) return node.attr("variable"_name);
  return node.is_none() && is_tensor(output) ? output : Object::none();
}

std::optional<PassRequest> PassRequest::from(const Object& arguments, const Object& keywords) {
  const auto argument = [&](std::size_t position, python::Name name) {
    if (position < arguments.size()) return arguments[position];
    PyObject* named = PyDict_GetItem(keywords.get(), name.string);
    return named != nullptr ? Object::share(named) : Object::none();
  };
  const Object inputs = argument(4, "inputs"_name);
  const Object gradients = argument(1, "grad_tensors"_name);
  auto outputs = as_outputs(argument(0, "tensors"_name));
  auto wanted = inputs.is_none() ? std::vector<Object>() : as_outputs(inputs);
  if (!outputs || !wanted || !PyTuple_Check(gradients.get()) || gradients.size() != outputs->size()) {
    return std::nullopt;
  }
  PassRequest request{.outputs = std::move(*outputs),
                      .gradients = gradients.as<std::vector<Object>>(),
                      .wanted = std::move(*wanted),
                      .keeps_graph = argument(2, "keep_graph"_name).as<bool>(),
                      .creates_graph = argument(3, "create_graph"_name).as<bool>()};
  for (const Object& output : request.outputs) request.roots.push_back(node_of(output));
  return request;
}

bool PassRequest::names_parameter() const {
  return std::ranges::any_of(
      wanted, [](const Object& each) { return leaf_of(each).inherits(internals().parameter_class); });
}

}  // namespace comet::pytorch
