// Bookkeeping that needs figures from a device's queue. It is put off until they are there.
#pragma once

#include <cstddef>
#include <deque>
#include <functional>
#include <memory>
#include <set>
#include <vector>

#include "runtime/device.hpp"

namespace comet {

/// Errands run in the order in which they were added, a batch at a time. Nothing here waits.
class Backlog {
 public:
  using Errand = std::function<void()>;

  /// Errands from now on read what this device has been asked for.
  void expect(Device& device);
  /// Runs it at once if nothing is expected.
  void add(Errand errand);
  /// Ends the open batch.
  void seal();
  /// Runs the batches whose figures have arrived. If a device has failed, it drops that batch and throws.
  void run_ready();
  /// What holds up the oldest batch, after `run_ready`. Null if there is none.
  [[nodiscard]] std::shared_ptr<Fence> obstacle() const;
  [[nodiscard]] std::size_t open_errands() const { return open_.size(); }

 private:
  struct Batch {
    Fences fences;
    std::vector<Errand> errands;
  };

  std::set<Device*> expected_;
  std::vector<Errand> open_;
  std::deque<Batch> sealed_;
};

}  // namespace comet
