// Asks cuDNN about the descriptors of its legacy API. One that it rejects describes nothing.
#pragma once

#include <string_view>

#include "interposer/cuda/calls/call.hpp"
#include "interposer/cuda/calls/tensor.hpp"

namespace comet::tap {

Tensor read_tensor_descriptor(const Call& call, void* descriptor);
/// Its strides are those of any dense layout, which is all that statistics need.
Tensor read_filter_descriptor(const Call& call, void* descriptor);

/// Of a layer's call: the name by which the table of operators knows it.
std::string_view operator_name_of(const Call& call);

}  // namespace comet::tap
