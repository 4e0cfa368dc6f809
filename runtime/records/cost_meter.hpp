// Times the runtime's work on its device, for the planner.
#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <utility>

#include "policy/limit/costs.hpp"
#include "runtime/device.hpp"

namespace comet {

/// It never waits and never throws: work that cannot be timed is left out.
class CostMeter {
 public:
  /// Without `is_on`, it times nothing.
  CostMeter(bool is_on, DeviceLookup devices) : is_on_(is_on), devices_(std::move(devices)) {}

  /// For work on the device and stream of `home`. It may be null.
  std::unique_ptr<Timing> start(const Buffer& home);
  void stop(std::unique_ptr<Timing> timing, Means means, Phase phase, std::uint64_t bytes_saved);
  /// Hands over the times that the device has passed.
  void collect(Costs& costs);

 private:
  struct Stopped {
    std::unique_ptr<Timing> timing;
    Means means;
    Phase phase;
    std::uint64_t bytes_saved;
  };

  bool is_on_;
  DeviceLookup devices_;
  std::deque<Stopped> stopped_;
};

}  // namespace comet
