#include "interposer/torch/sampling/tensors.hpp"

#include <cstddef>
#include <stdexcept>

#include "interposer/torch/hooks/streams.hpp"
#include "interposer/torch/pytorch/layout.hpp"

namespace comet::pytorch {

const Object& arithmetic() {
  // The GIL guards it: a lock on a static could be held while the GIL is given up. It is never destroyed.
  static const Object* package = nullptr;
  if (package == nullptr) package = new Object(Object::import("comet_runtime._sampling"));
  return *package;
}

bool is_measurable(const Object& tensor) {
  return internals().is_plain(tensor) && is_float(ValueType::of(tensor).type) && count_of(tensor) > 0;
}

bool is_differentiable(const Object& tensor) {
  return internals().is_plain(tensor) && count_of(tensor) > 0 &&
         (tensor.call("is_floating_point"_name).as<bool>() || tensor.call("is_complex"_name).as<bool>());
}

bool is_queued(const Object& tensor) { return TorchDevice::of(tensor).is_cuda(); }

std::uint64_t count_of(const Object& tensor) { return tensor.call("numel"_name).as<std::uint64_t>(); }

GradientSize size_of_gradient(const Object& tensor) {
  return {count_of(tensor), ValueType::of(tensor).type == DType::float32, is_queued(tensor)};
}

DenseValues::DenseValues(const Object& tensor) {
  if (tensor.is_none()) return;
  owner_ = is_float(ValueType::of(tensor).type) ? tensor : arithmetic().call("as_floats"_name, tensor);
  values_.type = ValueType::of(owner_).type;
  if (!is_float(values_.type)) throw std::invalid_argument("only floats can be measured");
  if (!owner_.call("is_contiguous"_name).as<bool>()) owner_ = arithmetic().call("flat"_name, owner_);
  const TorchDevice& device = TorchDevice::of(owner_);
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  auto* data = reinterpret_cast<std::byte*>(owner_.call("data_ptr"_name).as<std::uintptr_t>());
  values_.buffer = {data, owner_.attr("nbytes"_name).as<std::size_t>(), device.number(),
                    device.current_stream()};
}

}  // namespace comet::pytorch
