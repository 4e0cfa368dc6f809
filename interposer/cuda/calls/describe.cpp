#include "interposer/cuda/calls/describe.hpp"

#include <cstring>

#include "interposer/cuda/calls/address_search.hpp"
#include "interposer/cuda/calls/launches.hpp"
#include "interposer/cuda/calls/legacy_descriptors.hpp"
#include "interposer/cuda/nvidia/constants.hpp"

namespace comet::tap {
namespace {

/// The `op` of rules and the report.
const char* public_name_of(const Hook& hook) {
  for (const char* layer : {"Convolution", "BatchNorm", "Activation", "Pooling"}) {
    if (std::strstr(hook.name, layer) != nullptr) return layer;
  }
  return hook.name;
}

std::size_t bytes_overwritten_by(const Call& call) {
  return call.get(Meaning::count_of_bytes) + 2 * call.get(Meaning::count_of_16_bits) +
         4 * call.get(Meaning::count_of_32_bits);
}

/// Beta is a float for every type of tensor that has a size here. For any other it must not be read.
const float* beta_of(const Call& call, Meaning result, const Tensor& tensor) {
  if (tensor.size == 0) return nullptr;
  const bool has_own = result == Meaning::weight_gradient && call.has(Meaning::weight_beta);
  return call.get<const float*>(has_own ? Meaning::weight_beta : Meaning::beta);
}

/// One of a layer's tensors, which the latest descriptor describes.
Operand tensor_operand(const Call& call, Address address, Meaning meaning, const Tensor& tensor) {
  Operand operand{address, Access::read, meaning, tensor.size, tensor};
  if (meaning == Meaning::weight_gradient) {
    const float* beta = beta_of(call, meaning, tensor);
    operand.access = Access::unknown;
    operand.accumulates = beta != nullptr && *beta != 0;
  } else if (meaning == (call.hook().kind == Kind::forward ? Meaning::output : Meaning::input_gradient)) {
    const float* beta = beta_of(call, meaning, tensor);
    const bool keeps_nothing = call.has(Meaning::beta) ? beta != nullptr && *beta == 0 : tensor.size > 0;
    operand.access = keeps_nothing ? Access::overwrite : Access::unknown;
  }
  return operand;
}

/// Adds the operands of an argument that is no described tensor.
void add_plain_operands(const Call& call, Address address, Meaning meaning, Operation& operation) {
  const auto add = [&](Access access, std::size_t extent = 0) {
    operation.operands.push_back({address, access, meaning, extent});
  };
  const auto search_struct = [&](std::size_t size) {
    if (address != 0) search_for_addresses(cuda::pointer_to<void>(address), size, Access::unknown, operation);
  };
  switch (meaning) {
    case Meaning::read:
    case Meaning::weights:
    case Meaning::inverse_deviation:
      return add(Access::read);
    case Meaning::read_and_written:
      return add(Access::unknown);
    case Meaning::overwritten:
      return add(Access::overwrite, bytes_overwritten_by(call));
    case Meaning::uploaded:
      add(Access::read);
      return search_upload(call, operation);
    case Meaning::queried:
      return add(Access::query);
    case Meaning::kept_elsewhere:
      return add(Access::pin);
    case Meaning::copy_2d:
      return search_struct(nvidia::copy_2d_size);
    case Meaning::copy_3d:
      return search_struct(nvidia::copy_3d_size);
    default:
      return;
  }
}

}  // namespace

Operation describe(const Call& call) {
  const Hook& hook = call.hook();
  if (hook.kind == Kind::launch) return describe_launch(call);
  Operation operation{public_name_of(hook), hook.kind, call.stream()};
  if (operation.is_layer()) operation.op = &find_operator(Vocabulary::cudnn, operator_name_of(call));
  Tensor described;
  for (std::size_t index = 0; index < call.parameters().size(); ++index) {
    switch (const Meaning meaning = call.parameters()[index].meaning) {
      case Meaning::tensor_descriptor:
        described = read_tensor_descriptor(call, call.get<void*>(index));
        break;
      case Meaning::filter_descriptor:
        described = read_filter_descriptor(call, call.get<void*>(index));
        break;
      case Meaning::input:
      case Meaning::output:
      case Meaning::input_gradient:
      case Meaning::output_gradient:
      case Meaning::weight_gradient:
        operation.operands.push_back(tensor_operand(call, call.get(index), meaning, described));
        break;
      default:
        add_plain_operands(call, call.get(index), meaning, operation);
    }
  }
  return operation;
}

}  // namespace comet::tap
