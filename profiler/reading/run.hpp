// A run, as read back from its reports. Nothing in it grows with the number of steps.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "config/settings.hpp"
#include "profiler/events.hpp"
#include "profiler/footprint.hpp"
#include "profiler/process.hpp"

namespace comet {

/// Its message names the file and what is wrong with it.
class ReportError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Evenly spaced items of a series of unknown length: between half of `capacity` and all of it.
template <class T, std::size_t capacity>
class Decimated {
 public:
  void add(const T& item) {
    last_ = item;
    if (count_++ % stride_ != 0) return;
    if (items_.size() == capacity) {
      for (std::size_t i = 1; i < capacity / 2; ++i) items_[i] = std::move(items_[2 * i]);
      items_.resize(capacity / 2);
      stride_ *= 2;
    }
    items_.push_back(item);
  }

  /// Always with the first and the last.
  [[nodiscard]] std::vector<T> items() const {
    std::vector<T> result = items_;
    if (count_ > 0 && (count_ - 1) % stride_ != 0) result.push_back(last_);
    return result;
  }

 private:
  std::vector<T> items_;
  T last_{};
  std::uint64_t count_ = 0;
  std::uint64_t stride_ = 1;
};

struct Header {
  Process process;
  std::string library, tap, framework, simd_target, policy, method;
  double gradient_noise = 0;
  std::uint64_t min_tensor_size = 0;
  double min_ratio = Settings{}.min_ratio;
  bool recomputes_blocks = false;
};

struct Step : StepEvent {
  double seconds = 0;
  std::uint64_t peak_bytes = 0;
};

/// The typical bound of each role at one step: a geometric mean, weighted by saved bytes.
struct Bounds {
  std::uint64_t step = 0;
  std::map<std::string, double> relative, absolute;
};

struct CoursePoint : Footprint {
  StepPhase phase = StepPhase::forward;
};

/// The job's whole memory over one step.
struct WatchedStep {
  PeakMoment peak;
  Footprint highest;
  std::vector<CoursePoint> course;
};

enum class Ending : std::uint8_t { finished, running, cut_off };

/// One process's report.
struct Rank {
  std::string path;
  Header header;
  Ending ending = Ending::cut_off;
  bool partial_line = false;  ///< The file ends inside a line.
  std::uint64_t damaged_lines = 0;
  std::uint64_t first_damaged_line = 0;

  Step last;     ///< Step 0 when backward never ran.
  Step largest;  ///< By stored bytes.
  Decimated<Step, 512> history;
  Decimated<SampleEvent, 512> samples;
  Decimated<Bounds, 64> bounds;
  DetailEvent detail;  ///< The latest; step 0 when there is none.
  bool detail_thinned = false;
  std::vector<WatchedStep> watched;       ///< The latest, and a few with the highest peaks; oldest first.
  MemoryEvent memory;                     ///< The latest, without its course.
  std::optional<SampleEvent> last_alarm;  ///< The latest sample that tightened bounds at once.
  std::optional<double> measured_noise;   ///< The latest.
  std::vector<std::string> warnings;

  std::optional<std::uint64_t> tensors_stored;  ///< Known at exit.
  double seconds = 0;
  double library_seconds = 0;  ///< Encoding, decoding and sampling.
  std::uint64_t peak_bytes = 0;
};

struct Run {
  std::vector<Rank> ranks;  ///< By rank; never empty.

  /// The rank whose largest step stored the most: the first to run out of memory.
  [[nodiscard]] const Rank& worst() const {
    const Rank* found = &ranks.front();
    for (const Rank& rank : ranks) {
      if (rank.largest.stored_bytes > found->largest.stored_bytes) found = &rank;
    }
    return *found;
  }
};

}  // namespace comet
