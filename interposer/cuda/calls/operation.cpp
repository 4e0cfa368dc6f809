#include "interposer/cuda/calls/operation.hpp"

#include <algorithm>

namespace comet::tap {

const Operand* Operation::find(Meaning meaning) const {
  const auto found = std::ranges::find(operands, meaning, &Operand::meaning);
  return found != operands.end() ? &*found : nullptr;
}

std::string_view Operation::field_of(const Operand& operand) const {
  const Operand* output = operand.meaning == Meaning::input ? find(Meaning::output) : nullptr;
  const bool is_in_place = output != nullptr && output->address == operand.address;
  return cudnn_name_of(is_in_place ? Meaning::output : operand.meaning);
}

const char* Operation::public_name_of(const Operand& operand) const {
  if (kind != Kind::backward) return kind == Kind::launch ? kernel_field : "source";
  if (operand.meaning == Meaning::output_gradient) return "gradient";
  // Rules know both of a pooling's tensors as its input.
  return operand.meaning == Meaning::output && std::string_view(name) != "Pooling" ? "output" : "input";
}

std::string_view cudnn_name_of(Meaning meaning) {
  switch (meaning) {
    case Meaning::input:
      return "x";
    case Meaning::output:
      return "y";
    case Meaning::weights:
      return "w";
    case Meaning::input_gradient:
      return "dx";
    case Meaning::output_gradient:
      return "dy";
    case Meaning::weight_gradient:
      return "dw";
    default:
      return "";
  }
}

std::string to_text(const Operation& operation) {
  const bool is_backward = operation.kind == Kind::backward;
  std::string text = std::string(operation.name) + (is_backward ? " backward" : " forward");
  for (const Operand& operand : operation.operands) {
    if (operand.tensor.shape.empty()) continue;
    text += ", " + std::string(cudnn_name_of(operand.meaning)) + " " + operand.tensor.shape_text();
    text += " in " + std::to_string(operand.tensor.size) + " bytes";
    if (is_backward && operand.is_activation())
      text += " as " + std::string(name_of(operation.role_of(operand)));
    if (operand.access == Access::overwrite) text += " overwritten";
    if (operand.accumulates) text += " added to";
  }
  return text;
}

}  // namespace comet::tap
