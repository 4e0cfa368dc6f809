// Finds out what the core's `PeakWatch` asks for: how much memory the job holds, and in which tensors.
// All of it needs the tap's lock.
#pragma once

#include "runtime/peak/peak_watch.hpp"

namespace comet::pytorch {

/// A fault ends the watch, with a warning, and nothing else.
void observe_memory(Wanted wanted, Actor actor = Actor::program);

/// Runs libcomet's own `work` between two readings, if `wanted` asks for any.
template <class Work>
void observe_memory_around(Wanted wanted, Actor actor, const Work& work) {
  if (wanted == Wanted::nothing) return work();
  observe_memory(wanted);
  work();
  observe_memory(Wanted::reading, actor);
}

}  // namespace comet::pytorch
