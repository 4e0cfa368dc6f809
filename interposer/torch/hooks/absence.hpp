// Takes our hooks off autograd's stack for a backward pass that will save nothing.
//
// The engine copies that stack for each node, and takes the GIL several times to do so. A pass saves tensors
// only if it runs a forward pass of its own, as a reentrant checkpoint does. One that does so unforeseen is
// plain PyTorch's.
#pragma once

#include "interposer/torch/pytorch/internals.hpp"

namespace comet::pytorch {

/// From now on, every backward pass has the hooks.
void expect_saves_in_backward();

class HookAbsence {
 public:
  /// Does nothing if the pass may need the hooks, or if others lie above them.
  void begin();
  /// Neither of the two runs Python code, so no signal's exception can leave the hooks off.
  void end();

 private:
  Object hooks_;  ///< The pair that was taken off, if any.
};

}  // namespace comet::pytorch
