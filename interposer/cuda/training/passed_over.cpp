#include "interposer/cuda/training/passed_over.hpp"

#include <string_view>
#include <utility>

namespace comet::tap {
namespace {

// Bounds the memory of a program whose backward pass never ends.
constexpr std::size_t most_seen = 1 << 16;

}  // namespace

void PassedOver::note(const Operation& operation, const Operand& operand, Reason reason) {
  const bool is_activation = std::string_view("cnpai").find(operand.letter) != std::string_view::npos;
  if (is_activation && operand.tensor.size > 0 && seen_.size() < most_seen)
    seen_.try_emplace(operand.address, Seen{operation.name, operand, reason});
}

void PassedOver::begin_backward() {
  for (const auto& [address, seen] : std::exchange(seen_, {})) {
    const Tensor& tensor = seen.operand.tensor;
    const Reason reason = tensor.size < settings_.min_tensor_size ? Reason::small : seen.reason;
    PlaceId& place = places_[{seen.op, seen.operand.letter, reason}];
    if (place == nowhere) {
      place = policy_.add({reason == Reason::small ? "(small)" : "(not held)", "", seen.op,
                           seen.operand.letter == 'a' ? "output" : "input", seen.operand.role});
    }
    records_.push_back(runtime_.save(0, {tensor.size, tensor.type, tensor.type_name(), tensor.shape}));
    runtime_.label(records_.back(), {place, seen.operand.role});
    runtime_.leave(records_.back().tensor, reason);
  }
}

void PassedOver::end_backward() {
  for (const Handle record : std::exchange(records_, {})) runtime_.forget(record);
}

}  // namespace comet::tap
