// Runs codec work on the host program's own threads, so that two pools never compete for the cores.
#pragma once

#include <cstddef>
#include <functional>

namespace comet {

/// Runs `body(argument)` on `threads` threads and waits. This is GOMP_parallel's signature.
using Team = void (*)(void (*body)(void*), void* argument, unsigned threads, unsigned flags);

struct Workers {
  Team team = nullptr;  ///< With none, work runs on the caller's thread.
  unsigned threads = 1;

  /// Calls `job` for each index below `count`, and rethrows the first exception.
  template <class Job>
  void for_each(std::size_t count, const Job& job) const {
    if (team != nullptr && threads > 1 && count > 1) return share_out(count, std::cref(job));
    for (std::size_t index = 0; index < count; ++index) job(index);
  }

 private:
  void share_out(std::size_t count, const std::function<void(std::size_t)>& job) const;
};

}  // namespace comet
