// Starts the process's one Core, for one of the two taps.
#pragma once

#include <string>

#include "runtime/core.hpp"

namespace comet {

/// Null until it has been started. Never destroyed: tensors outlive static destructors.
Core* running_core() noexcept;

/// False if there is a core already: a process has one tap. Throws PolicyError.
bool start_core(Settings settings, const std::string& tap, const std::string& framework);

/// Returns whether the PyTorch tap is to run: not under `method: off`, nor where the CUDA tap takes the
/// process. `policy` is as for `settings_for`.
bool start_for_pytorch(const char* policy, const std::string& framework);

}  // namespace comet
