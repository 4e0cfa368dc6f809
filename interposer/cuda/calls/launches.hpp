// What the driver tells of a kernel's launch.
#pragma once

#include "interposer/cuda/calls/call.hpp"
#include "interposer/cuda/calls/operation.hpp"

namespace comet::tap {

/// Every word among the kernel's parameters that could be an address is an operand. Throws if the parameters
/// cannot be told.
Operation describe_launch(const Call& launch);

/// Empty if the driver does not tell it.
const char* kernel_name_of(const Call& launch);

}  // namespace comet::tap
