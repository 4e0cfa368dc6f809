#include "runtime/peak/peak_watch.hpp"

#include <algorithm>
#include <utility>

#include "runtime/host/system_memory.hpp"

namespace comet {
namespace {

// A reading takes tens of microseconds on the host, which is about what a tensor of this size costs anyway.
constexpr std::uint64_t least_bytes_between_readings = 64 << 10;
// PyTorch's allocator for a GPU takes ten times that, so there this small a part of the peak has to pass.
constexpr std::uint64_t readings_on_gpu = 512;
// Forward passes with no backward one must not grow a list for ever.
constexpr std::size_t most_footprints = 64 * max_footprints;

/// By enough that records are few, however long the run.
bool breaks_record(std::uint64_t amount, std::uint64_t record) { return amount > record + record / 50; }

}  // namespace

bool PeakWatch::is_worth_reading(std::size_t size) {
  unread_bytes_ += size;
  return unread_bytes_ >=
         std::max(least_bytes_between_readings, event_.on_device ? known_peak_ / readings_on_gpu : 0);
}

Wanted PeakWatch::note_save(Handle handle, std::size_t size, bool is_result) {
  if (is_stopped_) return Wanted::nothing;
  if (phase_ == StepPhase::optimizer) {
    next_ = handle;
    const bool is_due = std::exchange(watches_next_step_, false);
    begins_step_ = is_due || runtime_.ledger().detailed();
    return turn_to(StepPhase::forward, begins_step_);
  }
  if (!is_watching_) {
    const bool is_record = has_begun_ && breaks_record(runtime_.ledger().holdings().plain, most_saved_);
    return is_record ? turn_to(phase_, true) : Wanted::nothing;
  }
  next_ = handle;
  if (is_result) {
    running_ = handle;
    running_place_.reset();
  }
  if (is_worth_reading(size)) return phase_ == StepPhase::backward ? Wanted::gradients : Wanted::reading;
  return Wanted::nothing;
}

Wanted PeakWatch::note_read(Handle handle) {
  if (!is_watching_ || phase_ != StepPhase::backward || is_visiting_) return Wanted::nothing;
  const auto record = runtime_.records().find(handle.tensor);
  if (record == runtime_.records().end() || !is_worth_reading(record->second.size)) return Wanted::nothing;
  next_ = handle;
  return Wanted::gradients;
}

Wanted PeakWatch::begin_visit() {
  if (!is_watching_ || std::exchange(is_visiting_, true)) return Wanted::nothing;
  return Wanted::gradients;
}

Wanted PeakWatch::begin_backward(bool is_sampled) {
  if (is_stopped_ || !has_begun_) return Wanted::nothing;
  const StepEvent& step = runtime_.ledger().last_step();
  const std::uint64_t peak = event_.on_device ? step.device_peak_bytes.value_or(0) : report_.peak_bytes();
  const bool was_forward_watched = is_watching_ && phase_ == StepPhase::forward;
  watches_next_step_ = catch_up_with(peak, step.step - 1);
  return turn_to(StepPhase::backward, was_forward_watched || watches_next_step_ ||
                                          runtime_.ledger().detailed() || (is_sampled && samples_.pass()));
}

bool PeakWatch::catch_up_with(std::uint64_t peak, std::uint64_t step) {
  if (is_watching_ || !breaks_record(peak, known_peak_)) return false;
  known_peak_ = peak;
  event_.peak = {.step = step, .phase = StepPhase::unwatched};
  is_watching_ = true;
  return true;
}

Wanted PeakWatch::end_backward() {
  expected_ = 0;
  is_visiting_ = false;
  return turn_to(StepPhase::optimizer, is_watching_);
}

Wanted PeakWatch::finish() {
  if (is_stopped_ || !has_begun_) return Wanted::nothing;
  if (!event_.on_device) catch_up_with(resident_memory().high_water, runtime_.ledger().totals().steps);
  return turn_to(StepPhase::optimizer, false);
}

Wanted PeakWatch::turn_to(StepPhase phase, bool watches) {
  ends_event_ = is_watching_;
  if (!is_watching_ && watches) begin_phase(phase);
  phase_ = phase;
  is_watching_ = watches;
  return ends_event_ || watches ? Wanted::census : Wanted::nothing;
}

void PeakWatch::begin_phase(StepPhase phase) {
  const std::uint64_t step = runtime_.ledger().totals().steps + (phase == StepPhase::forward ? 1 : 0);
  if (std::exchange(step_, step) != step) step_clock_ = {};
  event_.peak = {.step = step, .phase = phase};
  begins_phase_ = true;
  running_ = {};
  running_place_.reset();
}

void PeakWatch::note(const Observation& seen, Actor actor) {
  if (!is_watching_ && !ends_event_) return;
  const MemoryReading& memory = seen.memory;
  const bool is_first = !has_begun_ || seen.on_device != event_.on_device;
  if (is_first) {
    event_ = {.peak = event_.peak, .on_device = seen.on_device, .peak_before_training = memory.high_water};
    highest_in_event_ = highest_written_ = 0;
    attribution_.restart(true);
    has_begun_ = true;
  }
  if (seen.model) {
    event_.model = *seen.model;
    event_.capacity = seen.capacity;
  }
  unread_bytes_ = 0;
  known_peak_ = std::max(is_first ? 0 : known_peak_, memory.mark);

  const Ledger& ledger = runtime_.ledger();
  Snapshot now{memory, seen.census, ledger.holdings(), ledger.restored()};
  if (std::exchange(ends_event_, false)) {
    if (!is_first) add(attribution_.advance(now, actor));
    write();
    begin_phase(phase_);
  }
  if (std::exchange(begins_phase_, false)) {
    // What came before the phase is no part of it.
    now.memory.most_tensors = memory.tensors;
    attribution_.restart(std::exchange(begins_step_, false));
  }
  if (!is_watching_) return;
  most_saved_ = std::max(most_saved_, now.saved.plain);
  Footprint footprint = attribution_.advance(now, actor);
  if (is_first) event_.rest_before_training = footprint[MemoryPart::rest];
  if (phase_ == StepPhase::backward) footprint.plain_saved_bytes += std::exchange(expected_, 0);
  add(footprint);

  if (next_.tensor != 0) {
    running_ = std::exchange(next_, {});
    const Reader* label = runtime_.label_of(running_);
    running_place_ = label != nullptr ? std::optional(label->place) : std::nullopt;
  }
  // A process that the kernel kills for want of memory should leave word of what filled it.
  if (highest_in_event_ > highest_written_ + highest_written_ / 4) write();
}

void PeakWatch::add(Footprint footprint) {
  footprint.seconds = step_clock_.seconds();
  if (event_.course.size() >= most_footprints) event_.course = bounded(std::move(event_.course));
  event_.course.push_back(footprint);
  if (footprint.total() <= highest_in_event_) return;
  highest_in_event_ = footprint.total();
  at_peak_ = running_;
  place_at_peak_ = running_place_;
}

/// In forward, a tensor is labelled only a few operators after it is saved.
void PeakWatch::name_peak() {
  const Reader* label = runtime_.label_of(at_peak_);
  const PlaceId id = place_at_peak_.value_or(label != nullptr ? label->place : nowhere);
  event_.peak.op = policy_.place(id).op;
  event_.peak.module = policy_.place(id).module;
}

void PeakWatch::write() {
  if (event_.course.empty()) return;
  if (event_.peak.phase == StepPhase::forward || event_.peak.phase == StepPhase::backward) name_peak();
  event_.course = bounded(std::move(event_.course));
  report_.write(event_);
  event_.course.clear();
  highest_written_ = std::max(highest_written_, std::exchange(highest_in_event_, 0));
}

void PeakWatch::stop() {
  is_stopped_ = true;
  is_watching_ = false;
}

}  // namespace comet
