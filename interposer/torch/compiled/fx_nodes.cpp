#include "interposer/torch/compiled/fx_nodes.hpp"

#include <algorithm>
#include <map>
#include <string>

namespace comet::pytorch {
namespace {

using compiled::Argument;
using compiled::TracedNode;
using python::Object;
using python::operator""_name;
using Objects = std::vector<Object>;

compiled::TracedTensor tensor_of(const Object& facts) {
  return {.dtype = facts.attr("dtype"_name).as<std::string>(),
          .shape = facts.attr("shape"_name).as<std::vector<std::int64_t>>(),
          .size_names = facts.attr("size_names"_name).as<std::vector<std::string>>(),
          .stride_order = facts.attr("stride_order"_name).as<std::vector<std::size_t>>(),
          .storage_values = facts.attr("storage_values"_name).as<std::int64_t>(),
          .shape_is_known = facts.attr("shape_is_known"_name).as<bool>(),
          .layout_is_known = facts.attr("layout_is_known"_name).as<bool>()};
}

TracedNode::Kind kind_of(const std::string& op, bool has_schema) {
  using enum TracedNode::Kind;
  if (op == "call_function") return has_schema ? operator_call : function_call;
  return op == "placeholder" ? placeholder : op == "output" ? output : other;
}

/// Reads a graph's nodes in their order.
class NodeReader {
 public:
  TracedNode read(const Object& facts) {
    const Object node = facts.attr("node"_name);
    const Object schema = facts.attr("schema"_name);
    const auto tags = facts.attr("tags"_name).as<std::vector<std::string>>();
    TracedNode traced{.kind = kind_of(node.attr("op"_name).as<std::string>(), !schema.is_none()),
                      .label = node.attr("name"_name).as<std::string>(),
                      .library = facts.attr("library"_name).as<std::string>(),
                      .name = facts.attr("name"_name).as<std::string>(),
                      .is_view = facts.attr("is_view"_name).as<bool>(),
                      .is_pointwise = std::ranges::count(tags, "pointwise") != 0,
                      .is_random = std::ranges::count(tags, "nondeterministic_seeded") != 0,
                      .writes_to_input = !schema.is_none() && schema.attr("is_mutable"_name).as<bool>()};
    const Object arguments = node.attr("args"_name);
    traced.arguments =
        arguments_of(traced.kind == TracedNode::Kind::output ? arguments[0] : arguments, schema);
    for (const Object& source : node.attr("all_input_nodes"_name).as<Objects>()) {
      traced.sources.push_back(numbers_.at(source.get()));
    }
    if (const Object tensor = facts.attr("tensor"_name); !tensor.is_none()) traced.tensor = tensor_of(tensor);
    numbers_.emplace(node.get(), numbers_.size());
    return traced;
  }

 private:
  [[nodiscard]] std::vector<Argument> arguments_of(const Object& values, const Object& schema) const {
    const Objects declared = schema.is_none() ? Objects{} : schema.attr("arguments"_name).as<Objects>();
    std::vector<Argument> arguments;
    for (const Object& value : values.as<Objects>()) {
      const std::size_t position = arguments.size();
      Argument& argument = arguments.emplace_back(Argument{.numbers = numbers_in(value)});
      if (position < declared.size()) argument.name = declared[position].attr("name"_name).as<std::string>();
      if (const auto found = numbers_.find(value.get()); found != numbers_.end())
        argument.node = found->second;
    }
    return arguments;
  }

  /// None unless it is a number, or a list of nothing else.
  [[nodiscard]] std::vector<double> numbers_in(const Object& value) const {
    const Objects items =
        value.inherits(list_) || value.inherits(tuple_) ? value.as<Objects>() : Objects{value};
    std::vector<double> numbers;
    for (const Object& item : items) {
      if (!item.inherits(int_) && !item.inherits(float_)) return {};
      numbers.push_back(item.as<double>());
    }
    return numbers;
  }

  const Object builtins_ = Object::import("builtins");
  const Object int_ = builtins_.attr("int"_name), float_ = builtins_.attr("float"_name);
  const Object list_ = builtins_.attr("list"_name), tuple_ = builtins_.attr("tuple"_name);
  std::map<PyObject*, NodeNumber> numbers_;
};

}  // namespace

FxNodes::FxNodes(const Object& description) : facts_(description.as<Objects>()) {
  for (const Object& facts : facts_) nodes_.push_back(facts.attr("node"_name));
}

compiled::TracedGraph FxNodes::traced() const {
  NodeReader reader;
  std::vector<TracedNode> nodes;
  for (const Object& facts : facts_) nodes.push_back(reader.read(facts));
  return compiled::TracedGraph(std::move(nodes));
}

Objects FxNodes::operator[](const compiled::NodeList& numbers) const {
  Objects nodes;
  for (const NodeNumber number : numbers) nodes.push_back(nodes_.at(number));
  return nodes;
}

}  // namespace comet::pytorch
