// Each event as one line of JSON. docs/reports.md describes them.
#pragma once

#include <cstdint>
#include <string>

#include "config/settings.hpp"
#include "profiler/events.hpp"
#include "profiler/process.hpp"
#include "profiler/report.hpp"

namespace comet {

/// What the report adds to the runtime's own figures.
struct Progress {
  double seconds = 0;  ///< Since the first saved tensor.
  std::uint64_t peak_bytes = 0;
  std::uint64_t total_saved_bytes = 0;  ///< Over all steps so far, thinned ones included.
  std::uint64_t total_stored_bytes = 0;
};

std::string start_line(const Process& process, const RunInfo& info, const Settings& settings);
std::string step_line(const StepEvent& event, const Progress& progress);
std::string detail_line(const DetailEvent& event, bool thinned);
std::string memory_line(const MemoryEvent& event);
std::string sample_line(const SampleEvent& event);
std::string warning_line(const std::string& topic, const std::string& message, std::uint64_t step);
std::string exit_line(const ExitEvent& event, const Progress& progress);

}  // namespace comet
