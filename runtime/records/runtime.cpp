#include "runtime/records/runtime.hpp"

#include <algorithm>
#include <stdexcept>
#include <utility>

namespace comet {
namespace {

// A label comes a few saves late, or never. After this many, the tensor is stored exactly.
constexpr ReaderId label_patience = 64;

// Bounds loosen over the first samples, so a missed budget is news only from this step on.
constexpr std::uint64_t settling_steps = 10;

// An estimate from a few tiles is rough, so it rules out only what misses the limit by this factor.
constexpr double estimate_margin = 1.1;

Reason reason_for(Ground ground) {
  switch (ground) {
    case Ground::method:
      return Reason::low_ratio;
    case Ground::unknown_reader:
      return Reason::unknown_reader;
    case Ground::weight:
      return Reason::weight;
    case Ground::rule:
      return Reason::rule;
    case Ground::reader:
      break;
  }
  return Reason::must_be_exact;
}

bool is_lossy(const Spec& spec) {
  return spec.encoding != Encoding::exact && spec.encoding != Encoding::mask &&
         spec.encoding != Encoding::window_index;
}

Verdict release_of(const Record& record) {
  return record.drops_values() ? Verdict::release_values : Verdict::release;
}

}  // namespace

/// Keeps the ledger right while a record changes, however the change ends.
class Runtime::Change {
 public:
  Change(Ledger& ledger, const Record& record) : ledger_(ledger), record_(record) {
    ledger_.take_out(record_);
  }
  ~Change() { ledger_.put_in(record_); }
  Change(const Change&) = delete;
  Change& operator=(const Change&) = delete;

 private:
  Ledger& ledger_;
  const Record& record_;
};

Runtime::Runtime(const Settings& settings, Policy& policy, Report& report, DeviceLookup devices)
    : settings_(settings), policy_(policy), report_(report), devices_(std::move(devices)), budget_(settings) {
  ledger_.begin_step(report_.wants_detail(1));
}

const Record* Runtime::find(TensorId tensor) const {
  const auto found = records_.find(tensor);
  return found != records_.end() ? &found->second : nullptr;
}

Handle Runtime::save(TensorId tensor, const View& view) {
  report_.open();
  const ReaderId reader = ++last_reader_;
  if (const auto known = records_.find(tensor); known != records_.end()) {
    call_off(known->second);  // The encoding was chosen without this reader.
    known->second.add_reader(reader, view);
    return {tensor, reader};
  }
  tensor = ++last_tensor_;
  const Record& record = records_.try_emplace(records_.end(), tensor, tensor, view, reader)->second;
  ledger_.put_in(record);
  ledger_.note(Moment::Kind::saved, record);
  try {
    if (record.size >= settings_.min_tensor_size) watch_.add(record);
  } catch (...) {
    forget({tensor, reader});
    throw;
  }
  return {tensor, reader};
}

void Runtime::label(Handle handle, const Reader& reader) {
  records_.at(handle.tensor).label(handle.reader, reader);
}

const Reader* Runtime::label_of(Handle handle) const {
  const Record* record = find(handle.tensor);
  return record != nullptr ? record->label_of(handle.reader) : nullptr;
}

void Runtime::forget(Handle handle) noexcept {
  const auto found = records_.find(handle.tensor);
  if (found == records_.end()) return;
  Record& record = found->second;
  record.remove_reader(handle.reader);
  if (!record.claims().empty()) return;
  ledger_.take_out(record);
  ledger_.note(Moment::Kind::freed, record);
  watch_.remove(record);
  if (record.is<state::Encoding>()) in_flight_.remove(record);
  budget_.forget(handle.tensor);
  records_.erase(found);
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
  for (const auto& [id, record] : records_) {
    if (!record.is_decided() || record.is<state::Restored>()) tensors.push_back(id);
  }
  return tensors;
}

bool Runtime::wants_offer(TensorId tensor, bool last_call) const {
  const Record* record = find(tensor);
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
  return record.is<state::Stored>();
}

TensorId Runtime::victim() {
  victim_ = budget_.next(ledger_.held()).value_or(MemoryBudget::Victim{});
  return victim_.tensor;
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
  if (record.is<state::Stored>()) return release_of(record);
  if (tensor == victim_.tensor) {
    const Change change(ledger_, record);
    record.reconsider();  // A victim's stored copy is exact, so `buffer` holds the original values.
  }
  if (record.is<state::Kept>()) return Verdict::keep;
  if (!wants_offer(record, last_call)) return Verdict::wait;
  watch_.remove(record);
  if (record.is<state::InUse>()) return begin_store(record, buffer, last_call);
  {
    const Change change(ledger_, record);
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
  const Change change(ledger_, record);
  record.keep({reason});
}

/// Takes a store one `step` further. Any failure leaves the original.
template <typename Step>
Verdict Runtime::advance(Record& record, const Buffer& buffer, Step step) {
  const Stopwatch clock;
  {
    const Change change(ledger_, record);
    record.size = buffer.size;
    try {
      apply(record, buffer, step());
    } catch (const Unavailable&) {
      record.keep({Reason::unsupported});
    } catch (const std::exception& error) {
      record.keep({Reason::fault});
      report_.warn("store", std::string("a tensor stays uncompressed: ") + error.what());
    }
  }
  const double seconds = clock.seconds();
  record.encode_seconds += seconds;
  ledger_.add_encoding(seconds);
  if (!record.is<state::Stored>()) return record.is<state::Kept>() ? Verdict::keep : Verdict::wait;
  ledger_.note(Moment::Kind::encoded, record, seconds);
  return release_of(record);
}

void Runtime::apply(Record& record, const Buffer& buffer, Outcome outcome) {
  if (const auto* declined = std::get_if<state::Kept>(&outcome)) {
    record.keep(*declined);
    return;
  }
  auto& result = std::get<StoreResult>(outcome);
  if (result.pending) {
    in_flight_.add(record);
    record.begin_encoding(buffer, std::move(result.pending));
    return;
  }
  const std::size_t taken = result.stored ? result.stored->footprint() : record.size;
  last_shares_[record.choice.place] = static_cast<double>(taken) / static_cast<double>(record.size);
  record.largest_error = result.largest_error;
  if (result.stored) {
    record.store(std::move(result.stored));
  } else {
    record.keep({reason_for(record.choice.ground)});
  }
}

Verdict Runtime::begin_store(Record& record, const Buffer& buffer, bool last_call) {
  ledger_.note(Moment::Kind::idle, record);
  const Verdict verdict = advance(record, buffer, [&] { return try_store(record, buffer); });
  return verdict == Verdict::wait && last_call ? end_store(record, buffer, last_call) : verdict;
}

Verdict Runtime::end_store(Record& record, const Buffer& buffer, bool last_call) {
  Verdict verdict = Verdict::wait;
  while (verdict == Verdict::wait && wants_offer(record, last_call)) {
    Pending& pending = *record.as<state::Encoding>()->pending;
    obstacle_ = pending.is_ready() ? nullptr : pending.fence();
    if (obstacle_) return Verdict::blocked;
    in_flight_.remove(record);
    verdict = advance(record, buffer, [&] { return record.end_encoding()->finish(); });
  }
  return verdict;
}

void Runtime::choose_encoding(Record& record, const Buffer& buffer, const Device* device) {
  labels_.clear();
  for (const Record::Claim& claim : record.claims()) labels_.push_back(claim.label.value_or(Reader{}));
  const DType type =
      record.mixed_types || buffer.size % size_of(record.type) != 0 ? DType::bits8 : record.type;
  const Traits traits{.is_queued = device != nullptr && device->is_queued(),
                      .is_boolean = !record.mixed_types && record.type_name == "bool"};
  record.choice = policy_.choose(type, buffer.size / size_of(type), labels_, seed_ + record.id, traits);
}

Runtime::Outcome Runtime::try_store(Record& record, const Buffer& buffer) {
  Device* device = devices_(buffer.device);
  choose_encoding(record, buffer, device);
  Choice& choice = record.choice;
  const auto probe = std::exchange(choice.probe, std::nullopt);  // Only what may be lossy is sampled.
  if (choice.leave_alone) return state::Kept{Reason::rule};
  if (buffer.size < std::max<std::uint64_t>(settings_.min_tensor_size, 1)) return state::Kept{Reason::small};
  if (device == nullptr || !device->accepts(buffer)) return state::Kept{Reason::unsupported};
  if (budget_.is_set() && record.id != victim_.tensor) {
    budget_.spare(record);
    return state::Kept{Reason::within_budget};
  }
  if (budget_.is_set() && !victim_.may_lose && is_lossy(choice.spec)) {
    budget_.keep_exact(record);
    choice.would_wait = device->is_queued() && choice.spec.width != 0;
    choice.spec = {.type = choice.spec.type};
  } else {
    choice.probe = probe;
  }
  return encode(record, buffer, *device);
}

Runtime::Outcome Runtime::encode(const Record& record, const Buffer& buffer, Device& device) {
  const Spec& spec = record.choice.spec;
  if (settings_.format == Format::fixed_rate && is_lossy(spec) && spec.width == 0) {
    report_.warn("format",
                 "`format: fixed_rate` cannot keep an absolute bound, and does not apply to comet, acgc or "
                 "gist; those tensors take the entropy format");
  }
  const auto size = static_cast<double>(buffer.size);
  const std::size_t limit = settings_.min_ratio > 0
                                ? static_cast<std::size_t>(size / std::max(settings_.min_ratio, 1e-3))
                                : SIZE_MAX;
  if (settings_.method == Method::observe) {
    const std::size_t estimate = record.choice.would_wait ? buffer.size : device.estimate(spec, buffer);
    return state::Kept{Reason::observing, estimate > limit ? buffer.size : estimate};
  }
  if (record.choice.would_wait) return StoreResult{};
  if (spec.encoding == Encoding::exact && limit != SIZE_MAX && !device.is_queued() &&
      static_cast<double>(device.estimate(spec, buffer)) > estimate_margin * static_cast<double>(limit)) {
    return StoreResult{};
  }
  StoreOptions options{limit, settings_.verify, is_lossy(spec) && ledger_.detailed()};
  if (const auto last = last_shares_.find(record.choice.place); last != last_shares_.end()) {
    options.expected = static_cast<std::size_t>(last->second * size);
  }
  return device.store(spec, buffer, options);
}

bool Runtime::is_released(TensorId tensor) const {
  const Record* record = find(tensor);
  return record != nullptr && record->is<state::Stored>();
}

Need Runtime::need(Handle handle, Asker asker) const {
  return records_.at(handle.tensor).need(handle.reader, asker);
}

void Runtime::restore(TensorId tensor, const Buffer& target) {
  Record& record = records_.at(tensor);
  const Stored* copy = record.stored();
  if (copy == nullptr || target.size != record.size) throw std::logic_error("no such stored tensor");
  const Stopwatch clock;
  copy->restore(target);
  watch_.add(record);
  {
    const Change change(ledger_, record);
    record.note_restored();
  }
  ledger_.note(Moment::Kind::decoded, record, clock.seconds());
}

void Runtime::note_read(Handle handle, Asker asker) {
  Record& record = records_.at(handle.tensor);
  record.note_read(handle.reader);
  const Reader* label = record.label_of(handle.reader);
  if (asker == Asker::script || label == nullptr || label->may_write) keep_restored(record);
}

void Runtime::note_read(Handle handle) { records_.at(handle.tensor).note_read(handle.reader); }

void Runtime::keep_restored(TensorId tensor) { keep_restored(records_.at(tensor)); }

void Runtime::keep_restored(Record& record) {
  call_off(record);
  if (!record.is<state::Restored>()) return;
  watch_.remove(record);
  const Change change(ledger_, record);
  record.keep({Reason::unknown_reader});
}

void Runtime::begin_backward() {
  report_.write(ledger_.begin_backward());
  in_flight_.scale_to(ledger_.last_step().stored_bytes);
  if (budget_.is_set()) {
    const auto miss = budget_.review(records_, ledger_.held());
    if (miss && ledger_.totals().steps >= settling_steps) report_.warn("memory_budget", *miss);
  }
  if (!ledger_.detailed()) return;
  for (const auto& [id, record] : records_) ledger_.describe(record, policy_);
}

void Runtime::end_backward() {
  if (ledger_.detailed()) report_.write(ledger_.take_detail());
  ledger_.begin_step(report_.wants_detail(ledger_.totals().steps + 1));
}

}  // namespace comet
