// Opens CUDA devices to the core.
#pragma once

#include <string>

#include "runtime/core.hpp"

namespace comet {

/// Lets the core store CUDA tensors, in memory from PyTorch's allocator for `device_type`. It calls no CUDA.
void use_cuda_devices(const Core::Locked& core, const std::string& device_type);

/// Runs the self-test of the buffer's device with no lock held. Otherwise its first tensor would, under lock.
void test_cuda_device(Core& core, const Buffer& buffer);

}  // namespace comet
