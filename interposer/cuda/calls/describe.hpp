// Reads a call's arguments by the meanings that its signature gives them.
#pragma once

#include "interposer/cuda/calls/call.hpp"
#include "interposer/cuda/calls/operation.hpp"

namespace comet::tap {

/// Of a launch, a layer's legacy call, or a call that touches buffers. Throws if the operands cannot be told.
Operation describe(const Call& call);

}  // namespace comet::tap
