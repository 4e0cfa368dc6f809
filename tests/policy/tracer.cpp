#include "tests/policy/tracer.hpp"

#include <algorithm>

namespace comet::compiled {
namespace {

using Kind = TracedNode::Kind;

TracedNode reading(Kind kind, const Tracer::Arguments& arguments) {
  TracedNode node{.kind = kind, .arguments = {arguments.begin(), arguments.end()}};
  for (const Argument& each : arguments) {
    if (each.node && std::ranges::count(node.sources, *each.node) == 0) node.sources.push_back(*each.node);
  }
  return node;
}

}  // namespace

TracedTensor floats(const std::vector<std::int64_t>& shape) {
  TracedTensor tensor{.dtype = "torch.float32", .shape = shape};
  for (const std::int64_t size : shape) {
    tensor.stride_order.push_back(tensor.size_names.size());
    tensor.size_names.push_back(std::to_string(size));
  }
  tensor.storage_values = tensor.values();
  return tensor;
}

TracedTensor booleans(const std::vector<std::int64_t>& shape) {
  TracedTensor tensor = floats(shape);
  tensor.dtype = "torch.bool";
  return tensor;
}

NodeNumber Tracer::input(const std::string& label, const TracedTensor& tensor) {
  nodes_.push_back({.kind = Kind::placeholder, .label = label, .tensor = tensor});
  return nodes_.size() - 1;
}

NodeNumber Tracer::call(const std::string& name, const Arguments& arguments,
                        const std::optional<TracedTensor>& result) {
  TracedNode& node = nodes_.emplace_back(reading(Kind::operator_call, arguments));
  node.label = name + "_" + std::to_string(nodes_.size());
  node.library = "aten";
  node.name = name;
  node.tensor = result;
  return nodes_.size() - 1;
}

NodeNumber Tracer::pointwise(const std::string& name, const Arguments& arguments,
                             const TracedTensor& result) {
  const NodeNumber node = call(name, arguments, result);
  nodes_[node].is_pointwise = true;
  return node;
}

NodeNumber Tracer::view(const std::string& name, const Arguments& arguments, const TracedTensor& result) {
  const NodeNumber node = call(name, arguments, result);
  nodes_[node].is_view = true;
  return node;
}

NodeNumber Tracer::part(NodeNumber several, double index, const TracedTensor& result) {
  const NodeNumber node = call("getitem", {several, index}, result);
  nodes_[node].kind = Kind::function_call;
  nodes_[node].library = "_operator";
  return node;
}

NodeNumber Tracer::ours(const std::string& name, const Arguments& arguments) {
  const NodeNumber node = call(name, arguments);
  nodes_[node].library = "libcomet";
  return node;
}

TracedGraph Tracer::returning(const Arguments& results) const {
  std::vector<TracedNode> nodes = nodes_;
  nodes.push_back(reading(Kind::output, results));
  return TracedGraph(nodes);
}

}  // namespace comet::compiled
