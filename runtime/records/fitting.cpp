// The part of Runtime that carries out the planner's answers, under `memory_limit` or `memory_budget`.
#include <algorithm>

#include "runtime/records/misses.hpp"
#include "runtime/records/runtime.hpp"

namespace comet {
namespace {

// Bounds loosen over the first samples, so a missed budget is news only once they have settled. That takes
// longer where a place has to be measured again.
constexpr std::uint64_t fewest_settling_steps = 10, most_settling_steps = 50;
// By then the optimizer has its state, and a step has been sampled beside that.
constexpr std::uint64_t steps_to_judge_limit = 3;
// How often memory is read while tensors that would fill the room are saved or read. PyTorch takes a fraction
// of a millisecond to tell of a GPU's.
constexpr std::uint64_t readings_on_host = 32, readings_on_gpu = 4;
// With next to no room, it is this small a part of the limit that counts.
constexpr std::uint64_t least_room_divisor = 8;

}  // namespace

void Runtime::use_accelerator(int device, std::uint64_t capacity) {
  if (main_device_ != host_device) return;
  main_device_ = device;
  planner_.set_capacity(capacity);
}

Holdings Runtime::holdings() {
  const std::uint64_t leaving = mover_.settle();
  Holdings found = ledger_.holdings();
  found.tensors = records_.all().size();
  found.held -= leaving;
  found.resting -= leaving;
  return found;
}

bool Runtime::wants_usage() {
  const Headroom* headroom = planner_.headroom();
  if (headroom == nullptr) return false;
  const auto room = headroom->room();
  const std::uint64_t readings = main_device_ == host_device ? readings_on_host : readings_on_gpu;
  return !room || unread_bytes_ >= std::max(*room, headroom->limit() / least_room_divisor) / readings;
}

std::uint64_t Runtime::note_usage(const Usage& usage) {
  const Headroom* headroom = planner_.headroom();
  if (headroom == nullptr) return UINT64_MAX;
  unread_bytes_ = 0;
  planner_.note_usage(usage, holdings());
  return headroom->target() - std::min(headroom->target(), usage.now);
}

void Runtime::expect(std::uint64_t bytes) {
  if (Headroom* headroom = planner_.headroom()) headroom->expect(bytes);
}

TensorId Runtime::victim() {
  while (planner_.is_active()) {
    victim_ = candidates_.next(planner_.relief(holdings(), tiers_.has_room(main_device_))).value_or(Victim{});
    Record* record = records_.find(victim_.tensor);
    if (record == nullptr || victim_.means != Means::moving || record->stored() == nullptr) break;
    move(*record);
  }
  return victim_.tensor;
}

void Runtime::move(Record& record) {
  auto timing = meter_.start(record.home);
  mover_.send(record);
  meter_.stop(std::move(timing), Means::moving, Phase::forward,
              record.move() != nullptr ? record.move()->size() : 0);
}

bool Runtime::have_bounds_settled() const {
  const std::uint64_t steps = ledger_.totals().steps;
  if (steps < fewest_settling_steps) return false;
  const auto is_provisional = [](const auto& each) { return each.second.choice.is_provisional; };
  return steps >= most_settling_steps || std::ranges::none_of(records_.all(), is_provisional);
}

void Runtime::review_forward() {
  meter_.collect(planner_.costs());
  const Holdings found = holdings();
  planner_.begin_backward(found);
  const std::uint64_t budget = planner_.budget();
  // What is spared could be compressed exactly instead.
  if (budget == 0 ? found.spared > found.resting / 2 : budget + found.spared > found.held + budget / 4)
    candidates_.retry_exact();
  if (budget > 0 && found.held > budget && have_bounds_settled())
    report_.warn("memory_budget", describe_missed_budget(settings_, budget, records_.all(), found.held));
}

void Runtime::review_backward() {
  meter_.collect(planner_.costs());
  planner_.end_backward();
  if (ledger_.totals().steps >= steps_to_judge_limit) warn_of_missed_limit();
}

void Runtime::warn_of_missed_limit() {
  const Headroom* headroom = planner_.headroom();
  if (headroom == nullptr) return;
  if (const auto& shortfall = headroom->shortfall()) {
    report_.warn("memory_limit", describe_missed_limit(settings_, headroom->limit(), *shortfall,
                                                       tiers_.has_room(main_device_)));
  }
}

}  // namespace comet
