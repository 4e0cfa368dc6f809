// Device memory from PyTorch's own allocator, so that the two never compete and its statistics stay true.
#pragma once

#include <string>

#include "runtime/cuda/context.hpp"

namespace comet {

/// `device_type` is PyTorch's name for it, such as "cuda". PyTorch allocates for the calling thread's current
/// stream, so the tap makes a buffer's stream current around each call. Throws if PyTorch lacks what it
/// needs.
cuda::Allocator torch_allocator(const std::string& device_type);

}  // namespace comet
