#include "runtime/graph/learning.hpp"

#include <algorithm>

namespace comet {
namespace {

// Learning ends once the kernels' order has repeated, and the first step that stores has been audited too.
constexpr std::uint64_t least_steps = 3;
constexpr std::uint64_t most_steps = 8;
// A program that has made this many calls or launches with no backward pass may never have one.
constexpr std::uint64_t most_calls = 20'000;
constexpr std::uint64_t most_kernels = 1'000'000;
// Two steps show an activation's readers, and the first may have tried many algorithms. Inference is slowed
// for no longer.
constexpr std::uint64_t early_passes = 4;
// A program that has used its large buffers this often, and called no layer, may never call one.
constexpr std::uint64_t most_uses_to_set_up = 4096;
// A layer's calls use its input and output again and again, within this many calls.
constexpr std::uint64_t idle_calls = 3;

}  // namespace

void Learning::note_call(const LayerCall& call) {
  ++now_;
  if (call.direction != Direction::forward || !call.weights) return;
  if (first_weights_ == 0) first_weights_ = *call.weights;
  // The first layer may be called many times in a row, to try algorithms.
  if (*call.weights == first_weights_ && latest_weights_ != first_weights_) ++forward_passes_;
  latest_weights_ = *call.weights;
}

void Learning::note_repeating_kernels(std::uint64_t steps) { kernels_repeat_ |= steps >= least_steps; }

bool Learning::needs_kernels(std::uint64_t steps, std::uint64_t kernels) const {
  return !kernels_repeat_ && steps <= most_steps && now_ < most_calls && kernels < most_kernels;
}

bool Learning::is_early(std::uint64_t steps) const {
  if (awaits_first_call()) return uses_before_first_call_ < most_uses_to_set_up;
  return now_ < most_calls && std::max(forward_passes_, steps) <= early_passes;
}

bool Learning::is_idle_since(std::uint64_t time) const { return time + idle_calls <= now_; }

}  // namespace comet
