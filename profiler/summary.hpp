// The few lines that a process logs at exit.
#pragma once

#include <cstdint>
#include <string>

#include "profiler/events.hpp"
#include "profiler/footprint.hpp"
#include "profiler/lines.hpp"

namespace comet {

class Summary {
 public:
  void note(const StepEvent& event) { last_step_ = event; }
  void note(const MemoryEvent& event);
  [[nodiscard]] const StepEvent& last_step() const { return last_step_; }

  /// One line: the peak, and what it would be without libcomet.
  [[nodiscard]] std::string peak_line(const Progress& progress) const;
  /// The lines that follow it, on the peak's largest parts, the last step and the time.
  [[nodiscard]] std::string details(const ExitEvent& event, const Progress& progress,
                                    const std::string& policy) const;

 private:
  [[nodiscard]] std::string parts_line() const;
  [[nodiscard]] std::string step_line(const std::string& policy) const;

  StepEvent last_step_;
  Footprint highest_;
  PeakMoment moment_;
  bool on_device_ = false;
  std::uint64_t plain_peak_ = 0, peak_before_training_ = 0;
};

}  // namespace comet
