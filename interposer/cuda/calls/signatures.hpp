// The parameters of the hooked functions, and what each one means to the tap.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace comet::tap {

enum class Meaning : std::uint8_t {
  none,          ///< It is only passed on.
  double_value,  ///< The same, but passed in a floating-point register.
  stream,
  handle,  ///< Of cuDNN or cuBLAS. It holds the stream.

  // Of a launch.
  kernel,
  kernel_parameters,
  kernel_extra,          ///< A list that may give the parameters as one buffer.
  launch_configuration,  ///< It holds the stream.

  // Addresses of memory that no descriptor describes.
  read,
  read_and_written,
  overwritten,     ///< For as many elements as the count among the later parameters says.
  uploaded,        ///< A copy's source that may lie on the host, and may hold addresses of the device.
  queried,         ///< Only asked about.
  kept_elsewhere,  ///< The address goes where its later uses cannot be seen.

  count_of_bytes,
  count_of_16_bits,
  count_of_32_bits,
  copy_2d,  ///< A struct that holds a copy's addresses.
  copy_3d,
  grants,  ///< A list of devices, each with its access.
  count_of_grants,

  // What a layer's call says of the tensors among its later parameters.
  tensor_descriptor,
  filter_descriptor,
  beta,         ///< The factor with which a result's earlier values are kept.
  weight_beta,  ///< The same for the weights' gradient, where that has its own.

  // Which operator the layer is.
  activation_descriptor,
  pooling_descriptor,
  batch_norm_mode,
  batch_norm_fusion,

  // A layer's tensors. Backward reads the input and the output that forward had.
  input,
  output,
  weights,
  input_gradient,
  output_gradient,
  weight_gradient,
  inverse_deviation,  ///< Of each channel of a batch norm, as forward saved it.
};

struct Parameter {
  const char* name = nullptr;  ///< As in NVIDIA's headers.
  Meaning meaning = Meaning::none;
};

inline constexpr std::size_t most_parameters = 30;

/// Of `hooks[index]`. Empty if the tap never reads its arguments.
std::span<const Parameter> parameters_of(std::size_t index);

}  // namespace comet::tap
