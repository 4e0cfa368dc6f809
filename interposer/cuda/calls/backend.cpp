#include "interposer/cuda/calls/backend.hpp"

#include <algorithm>

#include "interposer/cuda/nvidia/constants.hpp"

namespace comet::tap {
namespace {

using namespace nvidia;
using Numbers = std::vector<std::int64_t>;

struct TensorAttribute {
  int attribute;
  Meaning meaning;
};

/// The attributes of a convolution's descriptor, in one of its three directions.
struct ConvolutionAttributes {
  Kind kind;
  int beta;
  std::array<TensorAttribute, 3> tensors;  ///< The result comes last.
};

// clang-format off
constexpr std::array<ConvolutionAttributes, 3> convolutions{{
    {Kind::forward, forward_beta,
     {{{forward_x, Meaning::input}, {forward_w, Meaning::weights}, {forward_y, Meaning::output}}}},
    {Kind::backward, data_beta,
     {{{data_w, Meaning::weights}, {data_dy, Meaning::output_gradient}, {data_dx, Meaning::input_gradient}}}},
    {Kind::backward, filter_beta,
     {{{filter_x, Meaning::input}, {filter_dy, Meaning::output_gradient},
       {filter_dw, Meaning::weight_gradient}}}},
}};
// clang-format on

/// Of a real number, only whether it is zero is kept.
std::int64_t number_at(int type, const void* values, std::int64_t index) {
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
  /// Of a tensor's descriptor.
  [[nodiscard]] Tensor tensor() const {
    return {static_cast<int>(one(tensor_type, -1)), all(tensor_shape), all(tensor_strides)};
  }
  /// Of a variant pack: where the tensor with this descriptor lies.
  [[nodiscard]] std::optional<Address> address_of(const Node& descriptor) const {
    const Numbers ids = all(pack_ids);
    const Numbers pointers = all(pack_pointers);
    const auto index =
        static_cast<std::size_t>(std::ranges::find(ids, descriptor.one(tensor_id, -1)) - ids.begin());
    if (index >= ids.size() || index >= pointers.size()) return std::nullopt;
    return static_cast<Address>(pointers[index]);
  }
};

std::shared_ptr<Backend::Node> Backend::find(const void* descriptor) const {
  const auto found = nodes_.find(descriptor);
  return found != nodes_.end() ? found->second : nullptr;
}

void Backend::note(const Call& call) {
  switch (call.hook().kind) {
    case Kind::create:
      nodes_[*call.get<void**>(1)] = std::make_shared<Node>();
      return;
    case Kind::destroy:
      nodes_.erase(call.get<void*>(0));
      return;
    case Kind::set:
      return note_set(call);
    default:
      return note_get(call);
  }
}

void Backend::note_set(const Call& call) {
  const auto node = find(call.get<void*>(0));
  const int attribute = call.get<int>(1);
  const int type = call.get<int>(2);
  const auto count = call.get<std::int64_t>(3);
  const auto* values = call.get<void* const*>(4);
  if (!node || values == nullptr) return;
  if (type == type_descriptor) {
    auto& children = node->children[attribute] = {};
    for (std::int64_t index = 0; index < count; ++index) children.push_back(find(values[index]));
  } else {
    Numbers& numbers = node->numbers[attribute] = {};
    for (std::int64_t index = 0; index < count; ++index) numbers.push_back(number_at(type, values, index));
  }
}

/// Heuristics fill the program's descriptors, which from then on stand for the same graph.
void Backend::note_get(const Call& call) {
  const auto node = find(call.get<void*>(0));
  const int attribute = call.get<int>(1);
  const auto requested = call.get<std::int64_t>(3);
  const auto* values = call.get<void* const*>(5);
  if (!node || values == nullptr || (attribute != heuristic_results && attribute != configuration_engine))
    return;
  for (std::int64_t index = 0; index < requested; ++index) {
    if (const auto filled = find(values[index])) filled->children[engine_graph] = {node->graph()};
  }
}

std::optional<Operation> Backend::describe_convolution(const Node& only, const Node& pack) {
  // Any further attribute of a pack overrides shapes.
  const bool is_plain = pack.numbers.size() == 2 + pack.numbers.count(pack_workspace);
  if (!is_plain || pack.all(pack_ids).size() != 3 || pack.all(pack_pointers).size() != 3) return std::nullopt;
  const auto* form = std::ranges::find_if(
      convolutions, [&](const auto& each) { return only.child(each.tensors.front().attribute) != nullptr; });
  if (form == convolutions.end()) return std::nullopt;

  Operation operation{
      .name = "Convolution", .kind = form->kind, .op = &find_operator(Vocabulary::cudnn, convolution_name)};
  for (const auto& [attribute, meaning] : form->tensors) {
    const auto descriptor = only.child(attribute);
    const auto address = descriptor ? pack.address_of(*descriptor) : std::nullopt;
    if (!address || descriptor->one(tensor_vector_count, 1) != 1) return std::nullopt;
    const Tensor tensor = descriptor->tensor();
    operation.operands.push_back({*address, Access::read, meaning, tensor.size, tensor});
  }
  Operand& result = operation.operands.back();
  result.access =
      result.tensor.size > 0 && only.one(form->beta, 1) == 0 ? Access::overwrite : Access::unknown;
  result.accumulates = result.meaning == Meaning::weight_gradient && result.access == Access::unknown;
  return operation;
}

Operation Backend::describe(const Call& call, CUstream_st* stream) const {
  const auto plan = find(call.get<void*>(1));
  const auto pack = find(call.get<void*>(2));
  const auto graph = plan ? plan->graph() : nullptr;
  const auto only = graph ? graph->child(graph_operations) : nullptr;
  const auto convolution = only && pack ? describe_convolution(*only, *pack) : std::nullopt;
  Operation operation = convolution.value_or(Operation{fused_graph_name, Kind::touch});
  operation.stream = stream;
  if (!pack) return operation;
  operation.operands.insert(operation.operands.begin(),
                            Operand{static_cast<Address>(pack->one(pack_workspace, 0))});
  if (convolution) return operation;
  for (const std::int64_t pointer : pack->all(pack_pointers))
    operation.operands.push_back({static_cast<Address>(pointer)});
  return operation;
}

}  // namespace comet::tap
