// Has the core give back its memory on a GPU before PyTorch's allocator gives up.
#pragma once

#include "runtime/core.hpp"

namespace comet {

/// Redirects the `cudaMalloc` that libc10_cuda.so imports. When that fails, PyTorch returns its cached blocks
/// to the driver and tries again; by then, the stored copies are among those. Returns whether there is such
/// an import. `core` must live until the process ends.
bool give_back_when_full(Core& core);

}  // namespace comet
