// Puts the warm pool under PyTorch's large host tensors.
#pragma once

#include <cstddef>

#include "runtime/host/page_pool.hpp"

namespace comet {

/// Below this, malloc reuses memory well, and whole pages would waste it.
inline constexpr std::size_t smallest_pooled = std::size_t{64} << 10;

/// Redirects the `posix_memalign` and `free` that libc10.so imports, and no other library's. So the process
/// keeps whichever malloc it has, in any preload order, and a profiler that patches those imports may start
/// and stop at any time. Returns false, with allocation unchanged, where libc10.so allocates in another way.
/// `pool` must live until the process ends.
bool serve_torch_from(PagePool& pool);
/// Whether new tensors come from that pool now.
bool is_torch_served();

}  // namespace comet
