#include "runtime/records/cost_meter.hpp"

namespace comet {
namespace {

// Between two collections. Each holds two of a device's events.
constexpr std::size_t most_timings = 1024;

}  // namespace

std::unique_ptr<Timing> CostMeter::start(const Buffer& home) {
  Device* device = is_on_ && stopped_.size() < most_timings ? devices_(home.device) : nullptr;
  try {
    return device != nullptr ? device->start_timing(home.stream) : nullptr;
  } catch (const std::exception&) {
    return nullptr;
  }
}

void CostMeter::stop(std::unique_ptr<Timing> timing, Means means, Phase phase, std::uint64_t bytes_saved) {
  if (!timing) return;
  try {
    timing->stop();
    stopped_.push_back({std::move(timing), means, phase, bytes_saved});
  } catch (const std::exception&) {
    return;
  }
}

void CostMeter::collect(Costs& costs) {
  try {
    for (; !stopped_.empty(); stopped_.pop_front()) {
      const Stopped& oldest = stopped_.front();
      const auto seconds = oldest.timing->seconds();
      if (!seconds) return;
      costs.note(oldest.means, oldest.phase, *seconds, oldest.bytes_saved);
    }
  } catch (const std::exception&) {
    stopped_.clear();
  }
}

}  // namespace comet
