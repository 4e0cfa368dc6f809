#include "interposer/cuda/calls/legacy_descriptors.hpp"

#include <algorithm>
#include <array>
#include <vector>

#include "interposer/cuda/calls/operation.hpp"
#include "interposer/cuda/nvidia/constants.hpp"

namespace comet::tap {
namespace {

constexpr int most_dimensions = 8;
using Extents = std::array<int, most_dimensions>;

// No mode has this value.
constexpr int no_mode = -1;

enum class ModeOf : std::uint8_t { activation, pooling, batch_norm, batch_norm_fusion };

struct Mode {
  ModeOf parameter;
  int value;
  std::string_view name;
};

#define LIBCOMET_MODE(parameter, value, name) Mode{ModeOf::parameter, value, #name},
constexpr std::array modes{LIBCOMET_CUDNN_MODES(LIBCOMET_MODE)};
#undef LIBCOMET_MODE

std::string_view name_of_mode(ModeOf parameter, int value) {
  for (const Mode& mode : modes) {
    if (mode.parameter == parameter && mode.value == value) return mode.name;
  }
  return "CUDNN_UNKNOWN_MODE";
}

std::vector<std::int64_t> widen(const Extents& values, int count) {
  return {values.begin(), values.begin() + std::clamp(count, 0, most_dimensions)};
}

int read_activation_mode(const Call& call) {
  using Get = int(void* descriptor, int* mode, int* nan_handling, double* coefficient);
  auto* const get = call.sibling<Get>("cudnnGetActivationDescriptor");
  auto* descriptor = call.get<void*>(Meaning::activation_descriptor);
  int mode = no_mode;
  int nan_handling = 0;
  double coefficient = 0;
  return descriptor != nullptr && get(descriptor, &mode, &nan_handling, &coefficient) == 0 ? mode : no_mode;
}

int read_pooling_mode(const Call& call) {
  using Get = int(void* descriptor, int room, int* mode, int* nan_handling, int* count, int* window,
                  int* padding, int* strides);
  auto* const get = call.sibling<Get>("cudnnGetPoolingNdDescriptor");
  auto* descriptor = call.get<void*>(Meaning::pooling_descriptor);
  if (descriptor == nullptr) return no_mode;
  constexpr int most_pooled_dimensions = 3;
  int mode = no_mode;
  int nan_handling = 0;
  int count = 0;
  Extents window{};
  Extents padding{};
  Extents strides{};
  const int status = get(descriptor, most_pooled_dimensions, &mode, &nan_handling, &count, window.data(),
                         padding.data(), strides.data());
  return status == 0 ? mode : no_mode;
}

}  // namespace

Tensor read_tensor_descriptor(const Call& call, void* descriptor) {
  using Get = int(void* descriptor, int room, int* type, int* count, int* shape, int* strides);
  auto* const get = call.sibling<Get>("cudnnGetTensorNdDescriptor");
  int type = -1;
  int count = 0;
  Extents shape{};
  Extents strides{};
  if (descriptor == nullptr ||
      get(descriptor, most_dimensions, &type, &count, shape.data(), strides.data()) != 0)
    return {};
  return {type, widen(shape, count), widen(strides, count)};
}

Tensor read_filter_descriptor(const Call& call, void* descriptor) {
  using Get = int(void* descriptor, int room, int* type, int* format, int* count, int* shape);
  auto* const get = call.sibling<Get>("cudnnGetFilterNdDescriptor");
  int type = -1;
  int format = 0;
  int count = 0;
  Extents extents{};
  if (descriptor == nullptr || get(descriptor, most_dimensions, &type, &format, &count, extents.data()) != 0)
    return {};
  const auto shape = widen(extents, count);
  std::vector<std::int64_t> strides(shape.size(), 1);
  for (std::size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * shape[axis];
  return {type, shape, strides};
}

std::string_view operator_name_of(const Call& call) {
  if (call.has(Meaning::activation_descriptor))
    return name_of_mode(ModeOf::activation, read_activation_mode(call));
  if (call.has(Meaning::pooling_descriptor)) return name_of_mode(ModeOf::pooling, read_pooling_mode(call));
  if (!call.has(Meaning::batch_norm_mode)) return convolution_name;
  const int fusion = call.get<int>(Meaning::batch_norm_fusion);
  if (call.has(Meaning::batch_norm_fusion) && fusion != nvidia::batch_norm_alone)
    return name_of_mode(ModeOf::batch_norm_fusion, fusion);
  return name_of_mode(ModeOf::batch_norm, call.get<int>(Meaning::batch_norm_mode));
}

}  // namespace comet::tap
