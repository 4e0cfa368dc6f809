#include "runtime/records/mover.hpp"

#include <algorithm>
#include <functional>
#include <map>

namespace comet {
namespace {

using Stage = Move::Stage;

// What is under way takes memory on the device: at most this small a part of what moves, or so many copies.
constexpr std::size_t window_divisor = 32;
constexpr std::size_t least_under_way = 2;
// Bounds the searches here, and a device's events.
constexpr std::size_t most_under_way = 64;

}  // namespace

std::size_t Mover::window() const {
  return std::max(ledger_.moved(), ledger_.last_step().moved_bytes) / window_divisor;
}

Record* Mover::in_stage(TensorId tensor, Stage stage) const {
  Record* record = records_.find(tensor);
  return record != nullptr && record->move() != nullptr && record->move()->stage() == stage ? record
                                                                                            : nullptr;
}

/// It drops from `tensors` those that are no longer in that stage.
std::size_t Mover::bytes_in(std::deque<TensorId>& tensors, Stage stage) const {
  std::erase_if(tensors, [&](TensorId tensor) { return in_stage(tensor, stage) == nullptr; });
  std::size_t bytes = 0;
  for (const TensorId tensor : tensors) bytes += records_.at(tensor).move()->size();
  return bytes;
}

void Mover::vacate(Record& record) {
  const Ledger::Change change(ledger_, record);
  try {
    record.move()->vacate();
  } catch (const std::exception& error) {
    record.end_move();
    tiers_.note_failure(error);
  }
}

void Mover::send(Record& record) {
  if (record.stored() == nullptr || record.move() != nullptr) return;
  try {
    record.begin_move(*devices_(record.home.device), tiers_);
  } catch (const Unavailable&) {
    return;
  } catch (const std::exception& error) {
    tiers_.note_failure(error);
  }
  if (record.move() == nullptr) return;
  leaving_.push_back(record.id);
  while ((settle() > window() && leaving_.size() > least_under_way) || leaving_.size() > most_under_way) {
    vacate(records_.at(leaving_.front()));
  }
}

std::size_t Mover::settle() {
  for (const TensorId tensor : leaving_) {
    Record* record = in_stage(tensor, Stage::leaving);
    if (record == nullptr) continue;
    if (!record->move()->is_idle()) break;
    vacate(*record);
  }
  return bytes_in(leaving_, Stage::leaving);
}

void Mover::bring_back(Record& record) {
  if (record.move() == nullptr) return;
  const auto attempt = [&] {
    const Ledger::Change change(ledger_, record);
    record.move()->complete_return();
  };
  try {
    attempt();
  } catch (const DeviceFull&) {
    if (!give_back(record.id)) throw;
    attempt();
  }
}

void Mover::note_restored(Record& record) {
  if (record.move() == nullptr) return;
  if (record.move()->stage() == Stage::back) vacate(record);
  if (!is_in_backward_) return;
  const auto expected = std::ranges::find(expected_, record.id);
  if (expected != expected_.end()) expected_.erase(expected);
  if (record.restorations() == 1) order_.push_back(record.choice.place);
  read_ahead(record.home);
}

void Mover::read_ahead(const Buffer& home) {
  settle();
  std::size_t ahead = bytes_in(returning_, Stage::returning);
  for (; !expected_.empty(); expected_.pop_front()) {
    if ((ahead > window() && returning_.size() >= least_under_way) || returning_.size() >= most_under_way)
      return;
    Record* record = in_stage(expected_.front(), Stage::away);
    // A framework allocates for the stream that is current, which is that of the last restored tensor.
    if (record == nullptr || record->home != home) continue;
    try {
      const Ledger::Change change(ledger_, *record);
      record->move()->begin_return();
    } catch (const std::exception&) {
      return;  // There may be room once it is needed.
    }
    returning_.push_back(record->id);
    ahead += record->move()->size();
  }
}

bool Mover::give_back(TensorId spared) {
  const std::uint64_t before = ledger_.moved();
  for (const auto& each : records_.all()) {
    Record& record = records_.at(each.first);
    if (record.id == spared || !tiers_.has_room(record.home.device) || record.home.device == host_device)
      continue;
    send(record);
    if (record.move() != nullptr) vacate(record);
  }
  return ledger_.moved() > before;
}

/// Each place of the last pass stands for its newest copy. Those that are left over follow, newest first.
void Mover::plan_order() {
  std::map<PlaceId, std::vector<TensorId>> by_place;
  for (const auto& [id, record] : records_.all()) {
    if (record.move() != nullptr) by_place[record.choice.place].push_back(id);
  }
  for (const PlaceId place : last_order_) {
    std::vector<TensorId>& tensors = by_place[place];
    if (tensors.empty()) continue;
    expected_.push_back(tensors.back());
    tensors.pop_back();
  }
  const auto known = static_cast<std::ptrdiff_t>(expected_.size());
  for (const auto& [place, tensors] : by_place)
    expected_.insert(expected_.end(), tensors.begin(), tensors.end());
  std::sort(expected_.begin() + known, expected_.end(), std::greater{});
}

void Mover::begin_backward() {
  is_in_backward_ = true;
  expected_.clear();
  if (settle() > 0 || ledger_.moved() > 0) plan_order();
}

void Mover::end_backward() {
  is_in_backward_ = false;
  // What was fetched for nothing belongs to another graph.
  bytes_in(returning_, Stage::returning);
  for (const TensorId tensor : std::exchange(returning_, {})) vacate(records_.at(tensor));
  if (!order_.empty()) last_order_ = std::exchange(order_, {});
  tiers_.reopen();
}

}  // namespace comet
