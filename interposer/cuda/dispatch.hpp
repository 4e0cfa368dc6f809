// The core's half of the CUDA tap: takes each hooked call from its trampoline.
#pragma once

#include "interposer/cuda/hooks/hooks.hpp"
#include "runtime/core.hpp"

namespace comet::tap {

/// Turns the switchboard on. Once in a process.
void connect(Switchboard& switchboard, Core& core);

}  // namespace comet::tap
