#include "interposer/cuda/training/passed_over.hpp"

#include <utility>

namespace comet::tap {
namespace {

// Bounds the memory of a program whose backward pass never ends.
constexpr std::size_t most_seen = 1 << 16;

}  // namespace

void PassedOver::note(const Operation& operation, const Operand& operand, Reason reason) {
  if (!operand.is_activation() || operand.tensor.size == 0 || seen_.size() >= most_seen) return;
  seen_.try_emplace(operand.address, Seen{operation.name, operation.public_name_of(operand),
                                          operation.role_of(operand), operand.tensor, reason});
}

void PassedOver::begin_backward() {
  for (const auto& [address, seen] : std::exchange(seen_, {})) {
    const Tensor& tensor = seen.tensor;
    const Reason reason = tensor.size < settings_.min_tensor_size ? Reason::small : seen.reason;
    PlaceId& place = places_[{seen.op, seen.field, reason}];
    if (place == nowhere) {
      place = policy_.add(
          {reason == Reason::small ? "(small)" : "(not held)", "", seen.op, seen.field, seen.role});
    }
    records_.push_back(runtime_.save(0, {tensor.size, tensor.type, tensor.type_name(), tensor.shape}));
    runtime_.label(records_.back(), {place, seen.role});
    runtime_.leave(records_.back().tensor, reason);
  }
}

void PassedOver::end_backward() {
  for (const Handle record : std::exchange(records_, {})) runtime_.forget(record);
}

}  // namespace comet::tap
