// Keeps a probe from moving the script's random generator on, as a kernel that rounds at random would.
#pragma once

#include <functional>
#include <span>

#include "interposer/torch/pytorch/internals.hpp"

namespace comet::pytorch {

/// Another thread's draws cannot be told from a probe's, and must stand.
bool can_undo_draws();

/// Runs `work`, and then undoes what it drew on the device of these gradients. Another device's thread may be
/// using its own generator right now.
void without_draws(std::span<const Object> gradients, const std::function<void()>& work);

}  // namespace comet::pytorch
