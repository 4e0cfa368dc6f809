// Puts the warm pool under PyTorch's large host tensors.
#pragma once

#include "runtime/host/page_pool.hpp"

namespace comet {

/// Redirects the `posix_memalign` and `free` that libc10.so imports, and no other library's. So the process
/// keeps whichever malloc it has, in any preload order, and a profiler that patches those imports may start
/// and stop at any time. Returns false, with allocation unchanged, where libc10.so allocates in another way.
/// `pool` must live until the process ends.
bool serve_torch_from(PagePool& pool);

}  // namespace comet
