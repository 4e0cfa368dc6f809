#include "interposer/cuda/calls/transposition.hpp"

#include <string_view>

namespace comet::tap {
namespace {

// Bounds the memory of a program whose addresses never repeat.
constexpr std::size_t most_keys = 1 << 16;

const Operand* either(const Operation& operation, Meaning first, Meaning second) {
  const Operand* found = operation.find(first);
  return found != nullptr ? found : operation.find(second);
}

std::int64_t channels_of(const Operand& operand) {
  return operand.tensor.shape.size() > 1 ? operand.tensor.shape[1] : 0;
}

Meaning transposed(Meaning meaning) {
  switch (meaning) {
    case Meaning::input:
      return Meaning::output_gradient;
    case Meaning::output_gradient:
      return Meaning::input;
    case Meaning::output:
      return Meaning::input_gradient;
    case Meaning::input_gradient:
      return Meaning::output;
    default:
      return meaning;
  }
}

}  // namespace

bool Transposition::is_transposed(const Operation& convolution) {
  const Operand* x = either(convolution, Meaning::input, Meaning::input_gradient);
  const Operand* y = either(convolution, Meaning::output, Meaning::output_gradient);
  if (x == nullptr || y == nullptr) return false;
  const auto key_of = [&](const Operand& operand) {
    return Key(operand.address, channels_of(*x), channels_of(*y));
  };
  const Operand* weights = convolution.find(Meaning::weights);
  if (weights == nullptr) return inputs_.contains(key_of(*y));
  const bool computes_x = convolution.kind == Kind::backward;
  const bool found =
      by_weights_.try_emplace(key_of(*weights), computes_x && !in_graphs_.contains(weights->address))
          .first->second;
  if (found && computes_x) inputs_.insert(key_of(*y));
  if (!found) inputs_.erase(key_of(*y));
  return found;
}

void Transposition::forget(Address address) {
  const Key first(address, 0, 0);
  const Key next(address + 1, 0, 0);
  by_weights_.erase(by_weights_.lower_bound(first), by_weights_.lower_bound(next));
  inputs_.erase(inputs_.lower_bound(first), inputs_.lower_bound(next));
  in_graphs_.erase(address);
}

void Transposition::orient(Operation& operation) {
  if (by_weights_.size() + inputs_.size() + in_graphs_.size() > most_keys) *this = {};
  if (std::string_view(operation.name) == fused_graph_name) {
    for (const Operand& operand : operation.operands) in_graphs_.insert(operand.address);
  }
  if (operation.op != &find_operator(Vocabulary::cudnn, convolution_name) || !is_transposed(operation))
    return;
  operation.is_transposed = true;
  for (Operand& operand : operation.operands) operand.meaning = transposed(operand.meaning);
  operation.kind = operation.find(Meaning::output) != nullptr ? Kind::forward : Kind::backward;
}

}  // namespace comet::tap
