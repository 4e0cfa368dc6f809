#include "runtime/records/runtime.hpp"

#include <algorithm>
#include <stdexcept>
#include <string>
#include <utility>

#include "runtime/host/system_memory.hpp"

namespace comet {
namespace {

// By then two models that take turns have both run.
constexpr std::uint64_t steps_to_match_rules = 3;

std::string match_literal(const Match& match) {
  std::string text;
  for (const auto& [key, pattern] :
       {std::pair{"module", match.module}, {"op", match.op}, {"field", match.field}}) {
    if (pattern) text += std::string(text.empty() ? "" : ", ") + key + ": '" + *pattern + "'";
  }
  return "{" + text + "}";
}

}  // namespace

Runtime::Runtime(const Settings& settings, Policy& policy, Report& report, DeviceLookup devices)
    : settings_(settings),
      policy_(policy),
      report_(report),
      devices_(std::move(devices)),
      tiers_(settings, report),
      planner_(settings, host_memory().capacity),
      meter_(planner_.headroom() != nullptr, devices_) {
  ledger_.begin_step(report_.wants_detail(1));
}

Handle Runtime::save(TensorId tensor, const View& view) {
  report_.open();
  const ReaderId reader = ++last_reader_;
  if (Record* known = records_.find(tensor)) {
    call_off(*known);  // The encoding was chosen without this reader.
    known->add_reader(reader, view);
    return {tensor, reader};
  }
  const Record& record = records_.add(view, reader);
  const Handle handle{record.id, reader};
  ledger_.put_in(record);
  ledger_.note(Moment::Kind::saved, record);
  try {
    if (record.size >= settings_.min_tensor_size) watch_.add(record);
    if (planner_.is_active()) planner_.note_saved(record.size, holdings(), tiers_.has_room(main_device_));
    unread_bytes_ += record.size;
  } catch (...) {
    forget(handle);
    throw;
  }
  return handle;
}

void Runtime::label(Handle handle, const Reader& reader) {
  records_.at(handle.tensor).label(handle.reader, reader);
}

bool Runtime::has_reader(Handle handle) const {
  const Record* record = records_.find(handle.tensor);
  return record != nullptr && record->has_reader(handle.reader);
}

const Reader* Runtime::label_of(Handle handle) const {
  const Record* record = records_.find(handle.tensor);
  return record != nullptr ? record->label_of(handle.reader) : nullptr;
}

void Runtime::forget(Handle handle) noexcept {
  Record* found = records_.find(handle.tensor);
  if (found == nullptr) return;
  Record& record = *found;
  record.remove_reader(handle.reader);
  if (!record.saves().empty()) return;
  ledger_.take_out(record);
  ledger_.note(Moment::Kind::freed, record);
  watch_.remove(record);
  if (record.is<state::Encoding>()) in_flight_.remove(record);
  if (planner_.is_active()) candidates_.forget(handle.tensor);
  records_.erase(record);
}

void Runtime::call_off(Record& record) {
  if (!record.is<state::Encoding>()) return;
  in_flight_.remove(record);
  record.end_encoding();
  watch_.add(record);
}

std::size_t Runtime::due(std::span<TensorId, WatchList::most_due> out) {
  while (Record* record = in_flight_.neglected()) call_off(*record);
  // These are offered last, so that the device has new work in its queue before the host waits for old work.
  std::size_t count = in_flight_.due(out.first<InFlight::most_due>());
  watch_.visit_due(out.size() - count, [&](const Record& record) {
    if (wants_offer(record, false)) out[count++] = record.id;
  });
  return count;
}

std::vector<TensorId> Runtime::unsettled() const {
  std::vector<TensorId> tensors;
  for (const auto& [id, record] : records_.all()) {
    if (!record.is_decided() || record.is<state::Restored>()) tensors.push_back(id);
  }
  return tensors;
}

bool Runtime::wants_offer(TensorId tensor, bool last_call) const {
  const Record* record = records_.find(tensor);
  return record != nullptr && wants_offer(*record, last_call);
}

bool Runtime::wants_offer(const Record& record, bool last_call) const {
  if (record.is<state::InUse>()) {
    return last_call || !record.lacks_labels() || last_reader_ - record.newest_reader() >= label_patience;
  }
  if (record.is<state::Encoding>()) return last_call || in_flight_.is_due(record);
  if (record.id == victim_.tensor) return true;
  if (const auto* restored = record.as<state::Restored>())
    return last_call || restored->unserved_readers == 0;
  return record.is_released();
}

Verdict Runtime::idle(TensorId tensor, const Buffer& buffer, bool last_call) {
  Verdict verdict = offer(tensor, buffer, last_call);
  for (; verdict == Verdict::blocked; verdict = offer(tensor, buffer, last_call)) take_obstacle()->wait();
  return verdict;
}

Verdict Runtime::offer(TensorId tensor, const Buffer& buffer, bool last_call) {
  Record& record = records_.at(tensor);
  if (const auto* encoding = record.as<state::Encoding>()) {
    if (encoding->source == buffer) return end_store(record, buffer, last_call);
    call_off(record);  // It has moved since.
  }
  if (record.is_released()) return release_of(record);
  if (tensor == victim_.tensor) {
    const Ledger::Change change(ledger_, record);
    record.reconsider();  // A victim's stored copy is exact, so `buffer` holds the original values.
  }
  if (record.is<state::Kept>()) return Verdict::keep;
  if (!wants_offer(record, last_call)) return Verdict::wait;
  watch_.remove(record);
  if (record.is<state::InUse>()) return begin_store(record, buffer, last_call);
  {
    const Ledger::Change change(ledger_, record);
    record.drop_restored();
  }
  ledger_.note(Moment::Kind::dropped, record);
  return release_of(record);
}

void Runtime::leave(TensorId tensor, Reason reason) {
  Record& record = records_.at(tensor);
  call_off(record);
  watch_.remove(record);
  record.choice.place = record.first_place();
  ledger_.note(Moment::Kind::idle, record);
  const Ledger::Change change(ledger_, record);
  record.keep({reason});
}

void Runtime::note_moved(TensorId tensor, bool is_away) {
  Record& record = records_.at(tensor);
  const auto* kept = record.as<state::Kept>();
  if (kept == nullptr) return;
  const Ledger::Change change(ledger_, record);
  record.keep({kept->reason, kept->estimate, is_away});
}

bool Runtime::is_released(TensorId tensor) const {
  const Record* record = records_.find(tensor);
  return record != nullptr && record->is_released();
}

Need Runtime::need(Handle handle, Asker asker) const {
  return records_.at(handle.tensor).need(handle.reader, asker);
}

bool Runtime::reads_only_shape(Handle handle) const {
  const Reader* label = label_of(handle);
  return label != nullptr && label->role == Role::shape && !label->may_write;
}

void Runtime::restore(TensorId tensor, const Buffer& target) {
  Record& record = records_.at(tensor);
  const Stored* copy = record.stored();
  if (copy == nullptr || target.size != record.size) throw std::logic_error("no such stored tensor");
  const Stopwatch clock;
  if (const Move* move = record.move()) {
    auto timing = meter_.start(target);
    mover_.bring_back(record);
    meter_.stop(std::move(timing), Means::moving, Phase::backward, move->size());
  }
  auto timing = meter_.start(target);
  copy->restore(target);
  meter_.stop(std::move(timing), record.means, Phase::backward,
              record.size - std::min(record.size, copy->footprint()));
  watch_.add(record);
  {
    const Ledger::Change change(ledger_, record);
    record.note_restored();
  }
  mover_.note_restored(record);
  ledger_.note(Moment::Kind::decoded, record, clock.seconds());
}

void Runtime::note_read(Handle handle, Asker asker) {
  Record& record = records_.at(handle.tensor);
  record.note_read(handle.reader);
  unread_bytes_ += record.size;
  const Reader* label = record.label_of(handle.reader);
  if (asker == Asker::script || label == nullptr || label->may_write) keep_restored(record);
}

void Runtime::keep_restored(TensorId tensor) { keep_restored(records_.at(tensor)); }

void Runtime::keep_restored(Record& record) {
  call_off(record);
  if (!record.is<state::Restored>()) return;
  watch_.remove(record);
  candidates_.forget(record.id);
  const Ledger::Change change(ledger_, record);
  record.keep({Reason::unknown_reader});
}

void Runtime::begin_backward() {
  mover_.begin_backward();
  report_.write(ledger_.begin_backward());
  in_flight_.scale_to(ledger_.last_step().stored_bytes);
  if (planner_.is_active()) review_forward();
  if (!ledger_.detailed()) return;
  for (const auto& [id, record] : records_.all()) ledger_.describe(record, policy_);
}

void Runtime::warn_of_unmatched_rules() {
  for (const std::size_t index : policy_.unmatched_rules()) {
    const std::string rule = "rule " + std::to_string(index + 1);
    report_.warn(rule, rule + " of the policy, " + match_literal(settings_.rules[index].match) +
                           ", has matched no saved tensor so far; `cometctl report --all` lists their names");
  }
}

void Runtime::end_backward() {
  mover_.end_backward();
  if (planner_.is_active()) review_backward();
  if (ledger_.totals().steps == steps_to_match_rules) warn_of_unmatched_rules();
  if (ledger_.detailed()) report_.write(ledger_.take_detail());
  ledger_.begin_step(report_.wants_detail(ledger_.totals().steps + 1));
}

}  // namespace comet
