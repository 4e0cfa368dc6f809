#include "interposer/torch/graph/autograd.hpp"

#include <algorithm>
#include <optional>
#include <string_view>
#include <unordered_map>
#include <utility>

#include "policy/graph/hazards.hpp"

namespace comet::pytorch {
namespace {

constexpr std::string_view slot_prefix = "_raw_saved_";
constexpr std::string_view value_prefix = "_saved_";

Object attribute_name(std::string_view prefix, std::string_view name) {
  return Object::own(PyUnicode_InternFromString((std::string(prefix) + std::string(name)).c_str()));
}

std::string class_name(const Object& node) {
  return Object::share(node.type()).attr("__name__"_name).as<std::string>();
}

NodeClass describe_class(const Object& node) {
  const Object type = Object::share(node.type());
  NodeClass described{.name = operator_name(node)};
  described.is_custom = !type.is(internals().builtin_nodes.lookup_optional(class_name(node)));
  if (described.is_custom) return described;
  described.op = &find_operator(Vocabulary::autograd, described.name);
  const auto attributes = Object::own(PyObject_Dir(type.get())).as<std::vector<std::string>>();
  const auto has = [&](std::string_view prefix, std::string_view name) {
    return std::ranges::binary_search(attributes, std::string(prefix) + std::string(name));
  };
  described.has_dims = has(value_prefix, "dim");
  described.has_input_shape = has(value_prefix, "self_sym_sizes");
  for (const std::string& attribute : attributes) {
    if (!attribute.starts_with(slot_prefix)) continue;
    const std::string name = attribute.substr(slot_prefix.size());
    described.fields.push_back({name, attribute_name(slot_prefix, name), attribute_name(value_prefix, name)});
  }
  std::stable_partition(described.fields.begin(), described.fields.end(), [&](const NodeClass::Field& field) {
    const Role role = described.op->role_of(field.name);
    return role != Role::weight && role != Role::delicate;
  });
  for (const std::string_view setting : split_names(described.op->settings)) {
    const bool is_number = has(value_prefix, setting) && !has(slot_prefix, setting);
    described.setting_attributes.push_back(is_number ? attribute_name(value_prefix, setting) : Object());
  }
  return described;
}

std::optional<Setting> read_setting(const Object& node, const Object& attribute) {
  if (!attribute) return std::nullopt;
  const Object value = node.attr({attribute.get()});
  if (PyTuple_Check(value.get())) {
    const auto numbers = value.as<std::vector<double>>();
    return numbers.empty() ? std::nullopt : std::optional(Setting{numbers.front(), numbers.back()});
  }
  if (!PyLong_Check(value.get()) && !PyFloat_Check(value.get())) return std::nullopt;
  return Setting{value.as<double>(), value.as<double>()};
}

}  // namespace

const NodeClass& NodeClass::of(const Object& node) {
  // Classes that are defined in C++ live for ever, so their addresses can be keys.
  static auto& known = *new std::unordered_map<PyObject*, NodeClass>;
  static const auto& python_function = *new NodeClass{.is_custom = true};
  if (const auto found = known.find(node.type()); found != known.end()) return found->second;
  if ((PyType_GetFlags(Py_TYPE(node.get())) & Py_TPFLAGS_HEAPTYPE) != 0) return python_function;
  NodeClass described = describe_class(node);
  return known.try_emplace(node.type(), std::move(described)).first->second;
}

std::string operator_name(const Object& node) {
  constexpr std::string_view suffix = "Backward";
  std::string name = class_name(node);
  const std::string_view without_digits(name.data(), name.find_last_not_of("0123456789") + 1);
  if (without_digits.ends_with(suffix)) name.resize(without_digits.size() - suffix.size());
  return name;
}

std::vector<std::int64_t> signed_integers(const Object& tuple) {
  std::vector<std::int64_t> integers(tuple.size());
  for (std::size_t index = 0; index < integers.size(); ++index) {
    integers[index] =
        static_cast<std::int64_t>(python::unless_failed(PyLong_AsUnsignedLongLongMask(tuple[index].get())));
  }
  return integers;
}

std::vector<std::int64_t> reduced_dims(const Object& node) {
  if (!NodeClass::of(node).has_dims) return {};
  const Object dims = node.attr("_saved_dim"_name);
  return dims.is_none() ? std::vector<std::int64_t>{} : signed_integers(dims);
}

Input input_from(const Object& target, std::uint32_t result) {
  if (target.is_none()) return {};
  if (!target.has_type(internals().accumulator_class)) return {Input::Kind::node, number_of(target), result};
  const bool is_parameter = target.attr("variable"_name).inherits(internals().parameter_class);
  return {is_parameter ? Input::Kind::parameter : Input::Kind::leaf};
}

void walk(std::span<const Object> roots, const std::function<bool(NodeNumber)>& is_wanted,
          const std::function<void(Reached, const Node&)>& visit,
          const std::function<Input(const Object&, std::uint32_t)>& identify) {
  std::vector<Reached> ahead;
  const auto follow = [&](Object target, std::uint32_t result) {
    const Input input = identify(target, result);
    if (input.kind == Input::Kind::node && is_wanted(input.node))
      ahead.push_back({std::move(target), input.node});
    return input;
  };
  for (const Object& root : roots) follow(root, 0);
  Node described;
  while (!ahead.empty()) {
    Reached reached = std::move(ahead.back());
    ahead.pop_back();
    if (!is_wanted(reached.number)) continue;  // Two paths led to it.
    const NodeClass& node_class = *(reached.node_class = &NodeClass::of(reached.node));
    described.op = node_class.op;
    described.is_custom = node_class.is_custom;
    described.saves_tensors = !node_class.fields.empty();
    described.reduction = node_class.op->is(trait::reduces) && node_class.has_input_shape
                              ? reduction_of(signed_integers(reached.node.attr("_saved_self_sym_sizes"_name)),
                                             reduced_dims(reached.node))
                              : Reduction{};
    described.inputs.clear();
    const Object edges = reached.node.attr("next_functions"_name);
    for (std::size_t index = 0, count = edges.size(); index < count; ++index) {
      const Object edge = edges[index];
      described.inputs.push_back(follow(edge[0], edge[1].as<std::uint32_t>()));
    }
    described.settings.clear();
    for (const Object& attribute : node_class.setting_attributes) {
      described.settings.push_back(read_setting(reached.node, attribute));
    }
    visit(std::move(reached), described);
  }
}

}  // namespace comet::pytorch
