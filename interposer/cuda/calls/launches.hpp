// What the driver tells of a kernel's launch.
#pragma once

#include "interposer/cuda/calls/call.hpp"
#include "interposer/cuda/calls/operation.hpp"

namespace comet::tap {

/// It is named after the kernel, without its parameters. Every word among those that could be an address is
/// an operand. Throws if the parameters cannot be told.
Operation describe_launch(const Call& launch);

}  // namespace comet::tap
