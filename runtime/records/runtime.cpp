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
  const Spec& spec = record.choice.spec;
  return spec.encoding == Encoding::mask && is_float(spec.type) ? Verdict::release_values : Verdict::release;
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

Handle Runtime::save(TensorId tensor, const View& view) {
  report_.open();
  const ReaderId reader = ++last_reader_;
  if (const auto known = records_.find(tensor); known != records_.end()) {
    Record& record = known->second;
    call_off(tensor);  // The encoding was chosen without this reader.
    record.readers[reader].served = record.restorations;
    record.newest_reader = reader;
    ++record.unlabelled;
    record.mixed_types |= record.type_name != view.type_name;
    return {tensor, reader};
  }
  tensor = ++last_tensor_;
  Record fresh{.id = tensor,
               .size = view.storage_size,
               .type = view.type,
               .type_name = std::string(view.type_name),
               .shape = {view.shape.begin(), view.shape.end()},
               .readers = {{reader, {}}},
               .newest_reader = reader,
               .unlabelled = 1};
  const Record& record = records_.emplace(tensor, std::move(fresh)).first->second;
  ledger_.put_in(record);
  ledger_.note(Moment::Kind::saved, record);
  try {
    if (record.size >= settings_.min_tensor_size) watch_.add(tensor);
  } catch (...) {
    forget({tensor, reader});
    throw;
  }
  return {tensor, reader};
}

void Runtime::label(Handle handle, const Reader& reader) {
  Record& record = records_.at(handle.tensor);
  auto& label = record.readers.at(handle.reader).label;
  if (!label) --record.unlabelled;
  label = reader;
}

void Runtime::forget(Handle handle) noexcept {
  const auto found = records_.find(handle.tensor);
  if (found == records_.end()) return;
  Record& record = found->second;
  const auto use = record.readers.extract(handle.reader);
  if (!use) return;
  if (!use.mapped().label) --record.unlabelled;
  if (use.mapped().served < record.restorations) --record.unserved;
  if (!record.readers.empty()) return;
  ledger_.take_out(record);
  ledger_.note(Moment::Kind::freed, record);
  watch_.remove(handle.tensor);
  in_flight_.take(handle.tensor);
  budget_.forget(handle.tensor);
  records_.erase(found);
}

void Runtime::call_off(TensorId tensor) {
  if (in_flight_.take(tensor)) watch_.add(tensor);
}

std::size_t Runtime::due(std::span<TensorId, WatchList::most_due> out) {
  while (const auto tensor = in_flight_.neglected()) call_off(*tensor);
  // These come last, so that the device has new work in its queue before the host waits for old work.
  const std::size_t ending = in_flight_.due(out.first<InFlight::most_due>());
  return ending + watch_.due(out.subspan(ending));
}

std::vector<TensorId> Runtime::unsettled() const {
  std::vector<TensorId> tensors;
  for (const auto& [id, record] : records_) {
    if (record.life == Life::in_use || record.life == Life::restored) tensors.push_back(id);
  }
  return tensors;
}

/// Takes a store one `step` further. Any failure leaves the original.
template <typename Step>
Verdict Runtime::advance(Record& record, const Buffer& buffer, Step step) {
  const Stopwatch clock;
  {
    const Change change(ledger_, record);
    record.size = buffer.size;
    try {
      StoreResult result = step();
      if (result.pending) {
        in_flight_.add(record.id, buffer, std::move(result.pending));
      } else if (!record.reason) {
        const std::size_t taken = result.stored ? result.stored->footprint() : record.size;
        last_shares_[record.choice.place] = static_cast<double>(taken) / static_cast<double>(record.size);
        if (!result.stored) record.reason = reason_for(record.choice.ground);
        record.stored = std::move(result.stored);
        record.largest_error = result.largest_error;
      }
    } catch (const Unavailable&) {
      record.reason = Reason::unsupported;
    } catch (const std::exception& error) {
      record.reason = Reason::fault;
      report_.warn("store", std::string("a tensor stays uncompressed: ") + error.what());
    }
    if (record.reason) record.life = Life::kept;
    if (record.stored) record.life = Life::stored;
  }
  const double seconds = clock.seconds();
  record.encode_seconds += seconds;
  ledger_.add_encoding(seconds);
  if (!record.stored) return record.reason ? Verdict::keep : Verdict::wait;
  ledger_.note(Moment::Kind::encoded, record, seconds);
  return release_of(record);
}

TensorId Runtime::victim() {
  victim_ = budget_.next(ledger_.held()).value_or(MemoryBudget::Victim{});
  return victim_.tensor;
}

Verdict Runtime::land(Record& record, const Buffer& buffer, bool last_call) {
  Verdict verdict = Verdict::wait;
  while (verdict == Verdict::wait && (last_call || in_flight_.is_due(record.id))) {
    obstacle_ = in_flight_.obstacle(record.id);
    if (obstacle_) return Verdict::blocked;
    verdict = advance(record, buffer, [&] { return in_flight_.take(record.id)->finish(); });
  }
  return verdict;
}

Verdict Runtime::idle(TensorId tensor, const Buffer& buffer, bool last_call) {
  Verdict verdict = offer(tensor, buffer, last_call);
  for (; verdict == Verdict::blocked; verdict = offer(tensor, buffer, last_call)) take_obstacle()->wait();
  return verdict;
}

Verdict Runtime::offer(TensorId tensor, const Buffer& buffer, bool last_call) {
  Record& record = records_.at(tensor);
  if (const Buffer* source = in_flight_.source(tensor); source != nullptr && *source == buffer) {
    return land(record, buffer, last_call);
  }
  call_off(tensor);  // If it is in flight, it has moved since.
  if (tensor == victim_.tensor && record.life != Life::stored) {
    const Change change(ledger_, record);
    record.stored.reset();  // It was exact, so `buffer` holds the original values.
    record.reason.reset();
    record.life = Life::in_use;
  }
  switch (record.life) {
    case Life::in_use: {
      if (!last_call && record.unlabelled > 0 && last_reader_ - record.newest_reader < label_patience) {
        return Verdict::wait;
      }
      watch_.remove(tensor);
      ledger_.note(Moment::Kind::idle, record);
      const Verdict verdict = advance(record, buffer, [&] { return try_store(record, buffer); });
      return verdict == Verdict::wait && last_call ? land(record, buffer, last_call) : verdict;
    }
    case Life::restored: {
      if (!last_call && record.unserved > 0) return Verdict::wait;
      {
        const Change change(ledger_, record);
        record.life = Life::stored;
      }
      watch_.remove(tensor);
      ledger_.note(Moment::Kind::dropped, record);
      return release_of(record);
    }
    case Life::stored:
      return release_of(record);
    case Life::kept:
      break;
  }
  return Verdict::keep;
}

void Runtime::leave(TensorId tensor, Reason reason) {
  Record& record = records_.at(tensor);
  watch_.remove(tensor);
  record.choice.place = record.readers.begin()->second.label.value_or(Reader{}).place;
  ledger_.note(Moment::Kind::idle, record);
  const Change change(ledger_, record);
  record.life = Life::kept;
  record.reason = reason;
}

StoreResult Runtime::try_store(Record& record, const Buffer& buffer) {
  const auto declined = [&](Reason reason) {
    record.reason = reason;
    return StoreResult{};
  };
  std::vector<Reader> readers;
  readers.reserve(record.readers.size());
  for (const auto& [id, use] : record.readers) readers.push_back(use.label.value_or(Reader{}));
  const DType type =
      record.mixed_types || buffer.size % size_of(record.type) != 0 ? DType::bits8 : record.type;
  Device* device = devices_(buffer.device);
  const Traits traits{.is_queued = device != nullptr && device->is_queued(),
                      .is_boolean = !record.mixed_types && record.type_name == "bool"};
  record.choice = policy_.choose(type, buffer.size / size_of(type), readers, seed_ + record.id, traits);

  const auto probe = std::exchange(record.choice.probe, std::nullopt);
  if (record.choice.leave_alone) return declined(Reason::rule);
  if (buffer.size < std::max<std::uint64_t>(settings_.min_tensor_size, 1)) return declined(Reason::small);
  if (device == nullptr || !device->accepts(buffer)) return declined(Reason::unsupported);
  if (budget_.is_set() && record.id != victim_.tensor) {
    budget_.spare(record);
    return declined(Reason::within_budget);
  }
  if (budget_.is_set() && !victim_.may_lose && is_lossy(record.choice.spec)) {
    budget_.keep_exact(record);
    record.choice.would_wait = traits.is_queued && record.choice.spec.width != 0;
    record.choice.spec = {.type = type};
  } else {
    record.choice.probe = probe;
  }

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
    const std::size_t estimate = record.choice.would_wait ? buffer.size : device->estimate(spec, buffer);
    record.estimate = estimate > limit ? buffer.size : estimate;
    return declined(Reason::observing);
  }
  if (record.choice.would_wait) return {};
  if (spec.encoding == Encoding::exact && limit != SIZE_MAX && !device->is_queued() &&
      static_cast<double>(device->estimate(spec, buffer)) > estimate_margin * static_cast<double>(limit)) {
    return {};
  }
  StoreOptions options{limit, settings_.verify, is_lossy(spec) && ledger_.detailed()};
  if (const auto last = last_shares_.find(record.choice.place); last != last_shares_.end()) {
    options.expected = static_cast<std::size_t>(last->second * size);
  }
  return device->store(spec, buffer, options);
}

void Runtime::restore(TensorId tensor, const Buffer& target) {
  Record& record = records_.at(tensor);
  if (!record.stored || target.size != record.size) throw std::logic_error("no such stored tensor");
  const Stopwatch clock;
  record.stored->restore(target);
  watch_.add(tensor);
  {
    const Change change(ledger_, record);
    record.life = Life::restored;
  }
  ++record.restorations;
  record.unserved = record.readers.size();
  ledger_.note(Moment::Kind::decoded, record, clock.seconds());
}

void Runtime::note_read(Handle handle) {
  Record& record = records_.at(handle.tensor);
  auto& served = record.readers.at(handle.reader).served;
  if (std::exchange(served, record.restorations) < record.restorations) --record.unserved;
}

void Runtime::keep_restored(TensorId tensor) {
  Record& record = records_.at(tensor);
  call_off(tensor);
  if (record.life != Life::restored) return;
  watch_.remove(tensor);
  const Change change(ledger_, record);
  record.stored.reset();
  record.life = Life::kept;
  record.reason = Reason::unknown_reader;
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
