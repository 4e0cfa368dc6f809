// PyTorch's way of allocating, on the simulated driver.
#pragma once

#include <cstddef>

/// Null where PyTorch would raise its out-of-memory error.
[[gnu::visibility("default")]] std::byte* allocate_as_torch(std::size_t size, void* stream);
