#include "runtime/sampling/backlog.hpp"

#include <utility>

namespace comet {

void Backlog::expect(Device& device) {
  if (device.is_queued()) expected_.insert(&device);
}

void Backlog::add(Errand errand) {
  if (expected_.empty() && open_.empty() && sealed_.empty()) return errand();
  open_.push_back(std::move(errand));
}

void Backlog::seal() {
  if (expected_.empty() && open_.empty()) return;
  Batch& batch = sealed_.emplace_back(Batch{.errands = std::exchange(open_, {})});
  for (Device* device : std::exchange(expected_, {})) {
    for (auto& fence : device->take_fences()) batch.fences.push_back(std::move(fence));
  }
}

void Backlog::run_ready() {
  while (!sealed_.empty()) {
    Batch batch = std::move(sealed_.front());
    sealed_.pop_front();
    while (!batch.fences.empty() && batch.fences.back()->has_passed()) batch.fences.pop_back();
    if (!batch.fences.empty()) return sealed_.push_front(std::move(batch));
    for (const Errand& errand : batch.errands) errand();
  }
}

std::shared_ptr<Fence> Backlog::obstacle() const {
  return sealed_.empty() || sealed_.front().fences.empty() ? nullptr : sealed_.front().fences.back();
}

}  // namespace comet
