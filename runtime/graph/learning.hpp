// How far the order of use has been learnt, which decides how a program's first steps are treated.
#pragma once

#include <cstdint>

#include "runtime/graph/layer_position.hpp"

namespace comet {

/// Counts the calls of all threads. `steps` is always the number of backward passes that have begun.
class Learning {
 public:
  void note_call(const LayerCall& call);
  /// Any call has used one of the tap's buffers.
  void note_use() { uses_before_first_call_ += awaits_first_call() ? 1 : 0; }
  /// A step has ended, and the order of its kernels repeats an earlier step's.
  void note_repeating_kernels(std::uint64_t steps);

  /// Starts at 1, and grows with each forward or backward call.
  [[nodiscard]] std::uint64_t now() const { return now_; }
  /// Whether the order of kernels still has to be recorded in full. `kernels` have been launched so far.
  [[nodiscard]] bool needs_kernels(std::uint64_t steps, std::uint64_t kernels) const;
  /// Whether some activations' readers may not be known yet. Those activations cannot be stored, so the step
  /// fits on the device only if they wait elsewhere.
  [[nodiscard]] bool is_early(std::uint64_t steps) const;
  /// Whether the program is still setting up, or never calls a layer.
  [[nodiscard]] bool awaits_first_call() const { return now_ == 1; }
  /// Whether the layers have moved on from an activation that was last used at that time.
  [[nodiscard]] bool is_idle_since(std::uint64_t time) const;

 private:
  std::uint64_t now_ = 1;
  std::uint64_t first_weights_ = 0, latest_weights_ = 0;  ///< Of forward calls.
  std::uint64_t forward_passes_ = 0;                      ///< With or without a backward pass.
  std::uint64_t uses_before_first_call_ = 0;
  bool kernels_repeat_ = false;
};

}  // namespace comet
