// What a hooked call is about to do to device memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "interposer/cuda/calls/signatures.hpp"
#include "interposer/cuda/calls/tensor.hpp"
#include "interposer/cuda/hooks/hooks.hpp"
#include "policy/operators/operator.hpp"
#include "runtime/cuda/driver.hpp"

namespace comet::tap {

using cuda::Address;

/// In the table of operators. The other layers go by the names of their modes.
inline constexpr std::string_view convolution_name = "cudnnConvolution";
/// The `name` of a backend graph that is more than one convolution.
inline constexpr const char* fused_graph_name = "Graph";

enum class Access : std::uint8_t {
  query,      ///< It must be mapped, but its values are not used.
  read,       ///< Its values stay as they are.
  overwrite,  ///< `extent` bytes are written, and none is read.
  unknown,    ///< Anything may be read and written.
  pin,        ///< Its address is kept where later uses cannot be seen.
};

struct Operand {
  Address address = 0;
  Access access = Access::unknown;
  Meaning meaning = Meaning::none;
  std::size_t extent = 0;
  Tensor tensor;             ///< Empty unless a descriptor describes it.
  bool accumulates = false;  ///< A weight gradient is added to what the buffer holds.

  /// Whether it is a layer's input or output.
  [[nodiscard]] bool is_activation() const { return meaning == Meaning::input || meaning == Meaning::output; }
  /// Whether it is that, or the gradient of either.
  [[nodiscard]] bool is_feature_map() const {
    return is_activation() || meaning == Meaning::input_gradient || meaning == Meaning::output_gradient;
  }
};

struct Operation {
  const char* name = "";  ///< As rules and the report know it.
  Kind kind = Kind::touch;
  CUstream_st* stream = nullptr;
  const Operator* op = &unlisted_operator();  ///< A layer's row in the table of operators.
  /// Any word that might be an address is one.
  std::vector<Operand> operands;
  const char* kernel = "";     ///< Of a launch: its whole name, as the driver has it.
  bool is_transposed = false;  ///< Of a convolution. Its kind and its operands' meanings are the layer's.

  [[nodiscard]] const Operand* find(Meaning meaning) const;
  [[nodiscard]] bool is_layer() const { return kind == Kind::forward || kind == Kind::backward; }

  /// The field of `op` whose values an operand holds. After a layer that ran in place, the input's buffer
  /// holds the output.
  [[nodiscard]] std::string_view field_of(const Operand& operand) const;
  /// What the table says of an operand of a backward call.
  [[nodiscard]] Role role_of(const Operand& operand) const { return op->role_of(field_of(operand)); }
  /// The `field` of rules and the report.
  [[nodiscard]] const char* public_name_of(const Operand& operand) const;
};

/// cuDNN's own name for one of a layer's tensors, such as "dy"; empty for any other meaning.
std::string_view cudnn_name_of(Meaning meaning);

/// One line, for the log.
std::string to_text(const Operation& operation);

}  // namespace comet::tap
