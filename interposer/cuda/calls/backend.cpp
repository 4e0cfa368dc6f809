#include "interposer/cuda/calls/backend.hpp"

#include <algorithm>

#include "interposer/cuda/nvidia/constants.hpp"

namespace comet::tap {
namespace {

using namespace nvidia;
using Numbers = std::vector<std::int64_t>;

struct Form {
  Kind kind;
  int beta;
  std::array<std::pair<int, char>, 3> tensors;
};

constexpr std::array<Form, 3> convolutions{{
    {Kind::forward, forward_beta, {{{forward_x, 'x'}, {forward_w, 'k'}, {forward_y, 'y'}}}},
    {Kind::backward, data_beta, {{{data_w, 'k'}, {data_dy, 'g'}, {data_dx, 'e'}}}},
    {Kind::backward, filter_beta, {{{filter_x, 'c'}, {filter_dy, 'g'}, {filter_dw, 'f'}}}},
}};

/// Of a real number, only whether it is zero is kept.
std::int64_t number_at(int type, const void* values, std::size_t index) {
  switch (type) {
    case type_data_type:
      return static_cast<const int*>(values)[index];
    case type_float:
      return static_cast<const float*>(values)[index] != 0 ? 1 : 0;
    case type_double:
      return static_cast<const double*>(values)[index] != 0 ? 1 : 0;
    case type_int64:
    case type_pointer:
      return static_cast<const std::int64_t*>(values)[index];
    default:
      return 0;
  }
}

}  // namespace

/// A parent keeps its children, as the program may destroy them first.
struct Backend::Node {
  std::map<int, Numbers> numbers;
  std::map<int, std::vector<std::shared_ptr<Node>>> children;

  [[nodiscard]] Numbers all(int attribute) const {
    const auto found = numbers.find(attribute);
    return found != numbers.end() ? found->second : Numbers{};
  }
  [[nodiscard]] std::int64_t one(int attribute, std::int64_t otherwise) const {
    const Numbers found = all(attribute);
    return found.size() == 1 ? found.front() : otherwise;
  }
  [[nodiscard]] std::shared_ptr<Node> child(int attribute) const {
    const auto found = children.find(attribute);
    return found != children.end() && found->second.size() == 1 ? found->second.front() : nullptr;
  }
  /// Of a plan, a configuration, an engine or a heuristic.
  [[nodiscard]] std::shared_ptr<Node> graph() const {
    for (const int attribute : {engine_graph, heuristic_graph}) {
      if (auto found = child(attribute)) return found;
    }
    for (const int attribute : {plan_configuration, configuration_engine}) {
      if (const auto part = child(attribute)) return part->graph();
    }
    return nullptr;
  }
};

std::shared_ptr<Backend::Node> Backend::find(const void* descriptor) const {
  const auto found = nodes_.find(descriptor);
  return found != nodes_.end() ? found->second : nullptr;
}

void Backend::note(const Call& call) {
  const Kind kind = call.hook().kind;
  if (kind == Kind::create) nodes_[*call.get<void**>(1)] = std::make_shared<Node>();
  if (kind == Kind::destroy) nodes_.erase(call.get<void*>(0));
  const auto node = kind == Kind::set || kind == Kind::get ? find(call.get<void*>(0)) : nullptr;
  const auto* values = call.get<void* const*>(kind == Kind::set ? 4 : 5);
  if (!node || values == nullptr) return;
  const int attribute = call.get<int>(1);
  const int type = call.get<int>(2);
  const auto count = static_cast<std::size_t>(std::max<std::int64_t>(call.get<std::int64_t>(3), 0));
  if (kind == Kind::get) {
    // Heuristics fill the program's descriptors, which from then on stand for the same graph.
    if (attribute != heuristic_results && attribute != configuration_engine) return;
    for (std::size_t index = 0; index < count; ++index) {
      if (const auto filled = find(values[index])) filled->children[engine_graph] = {node->graph()};
    }
  } else if (type == type_descriptor) {
    auto& children = node->children[attribute] = {};
    for (std::size_t index = 0; index < count; ++index) children.push_back(find(values[index]));
  } else {
    Numbers& numbers = node->numbers[attribute] = {};
    for (std::size_t index = 0; index < count; ++index) numbers.push_back(number_at(type, values, index));
  }
}

Operation Backend::describe(const Call& call) const {
  Operation unknown{"Graph", Kind::touch, stream_of_handle(call)};
  const auto plan = find(call.get<void*>(1));
  const auto pack = find(call.get<void*>(2));
  if (!pack) return unknown;
  const Numbers ids = pack->all(pack_ids);
  const Numbers pointers = pack->all(pack_pointers);
  unknown.operands.push_back({static_cast<Address>(pack->one(pack_workspace, 0))});
  Operation known = unknown;
  for (const std::int64_t pointer : pointers) unknown.operands.push_back({static_cast<Address>(pointer)});

  const auto graph = plan ? plan->graph() : nullptr;
  const auto only = graph ? graph->child(graph_operations) : nullptr;
  // Any further attribute of a pack overrides shapes.
  const bool is_plain = pack->numbers.size() == 2 + pack->numbers.count(pack_workspace);
  if (!only || !is_plain || ids.size() != 3 || pointers.size() != 3) return unknown;
  for (const Form& form : convolutions) {
    if (!only->child(form.tensors[0].first)) continue;
    known.name = "Convolution";
    known.kind = form.kind;
    for (const auto& [attribute, letter] : form.tensors) {
      const auto node = only->child(attribute);
      const auto id = node ? std::find(ids.begin(), ids.end(), node->one(tensor_id, -1)) : ids.end();
      if (id == ids.end() || node->one(tensor_vector_count, 1) != 1) return unknown;
      const Tensor tensor(static_cast<int>(node->one(tensor_type, -1)), node->all(tensor_shape),
                          node->all(tensor_strides));
      Access access = Access::read;
      if (letter == form.tensors.back().second) {
        access = tensor.size > 0 && only->one(form.beta, 1) == 0 ? Access::overwrite : Access::unknown;
      }
      known.operands.push_back({static_cast<Address>(pointers[static_cast<std::size_t>(id - ids.begin())]),
                                access, letter, tensor.size,
                                letter == 'c' ? Role::convolution : Role::delicate, tensor,
                                letter == 'f' && access == Access::unknown});
    }
    return known;
  }
  return unknown;
}

}  // namespace comet::tap
