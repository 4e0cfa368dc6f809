// Follows the job's whole memory through a few steps, so that the report can explain its peak.
//
// A step is watched if the report details it, if it is sampled, or once it has saved more than any before it.
// In other steps no call here reads anything. Each call that returns a `Wanted` tells the tap what to find
// out, and to hand to `note`.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "profiler/footprint.hpp"
#include "profiler/report.hpp"
#include "profiler/thinning.hpp"
#include "runtime/peak/attribution.hpp"
#include "runtime/records/runtime.hpp"
#include "runtime/stopwatch.hpp"

namespace comet {

/// Each includes the one before.
enum class Wanted : std::uint8_t { nothing, reading, gradients, census };

struct Observation {
  MemoryReading memory;
  bool on_device = false;
  Census census;  ///< The latest.
  /// These two come with a whole census.
  std::optional<ModelFacts> model;
  std::uint64_t capacity = 0;
};

class PeakWatch {
 public:
  PeakWatch(Runtime& runtime, const Policy& policy, Report& report)
      : runtime_(runtime), policy_(policy), report_(report) {}

  /// A node saves a tensor: an input before its operator runs, or a result afterwards.
  Wanted note_save(Handle handle, std::size_t size, bool is_result);
  /// A node is about to get a saved tensor back.
  Wanted note_read(Handle handle);
  /// Around a sample's work on one node. The reads in between are the sample's.
  Wanted begin_visit();
  void end_visit() { is_visiting_ = false; }
  /// Plain training would need so many more bytes as backward starts.
  void expect(std::uint64_t bytes) { expected_ = bytes; }
  /// After `Runtime::begin_backward`.
  Wanted begin_backward(bool is_sampled);
  Wanted end_backward();
  /// At exit.
  Wanted finish();

  [[nodiscard]] StepPhase phase() const { return phase_; }
  void note(const Observation& seen, Actor actor);
  /// For good, after a fault.
  void stop();

 private:
  /// Whether a tensor of this size, with those since the last reading, is worth another.
  bool is_worth_reading(std::size_t size);
  /// The next observation ends the present phase, if that is being watched, and starts this one.
  Wanted turn_to(StepPhase phase, bool watches);
  /// If the device's `peak` is above all that was seen, the next observation accounts for it.
  bool catch_up_with(std::uint64_t peak, std::uint64_t step);
  void begin_phase(StepPhase phase);
  void add(Footprint footprint);
  void name_peak();
  void write();

  Runtime& runtime_;
  const Policy& policy_;
  Report& report_;
  Attribution attribution_;

  bool is_stopped_ = false;
  bool is_watching_ = false;
  bool watches_next_step_ = false;
  bool is_visiting_ = false;
  StepPhase phase_ = StepPhase::optimizer;
  std::uint64_t step_ = 0;
  Stopwatch step_clock_;
  std::uint64_t unread_bytes_ = 0, expected_ = 0;
  std::uint64_t most_saved_ = 0;  ///< By a step that was watched.
  std::uint64_t known_peak_ = 0;  ///< The highest `MemoryReading::mark` that has been accounted for.
  Thinner samples_{16};           ///< A method may sample every step.

  /// What the next observation is to do.
  bool ends_event_ = false, begins_phase_ = false, begins_step_ = false;
  MemoryEvent event_;  ///< Still to be written.
  std::uint64_t highest_in_event_ = 0, highest_written_ = 0;
  bool has_begun_ = false;
  Handle running_, next_, at_peak_;  ///< Saved tensors, each of which stands for its operator.
  std::optional<PlaceId> running_place_, place_at_peak_;
};

}  // namespace comet
