// Writes one process's report.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "config/settings.hpp"
#include "profiler/events.hpp"
#include "profiler/footprint.hpp"

namespace comet {

struct RunInfo {
  std::string directory;  ///< Empty for no file.
  std::string tap, framework, simd_target;
};

/// LIBCOMET_REPORT_DIR or its default, made absolute.
std::string report_directory();

/// Not thread-safe. A report that cannot be written costs one warning and never an exception.
class Report {
 public:
  Report(RunInfo info, const Settings& settings);
  ~Report();
  Report(const Report&) = delete;
  Report& operator=(const Report&) = delete;

  /// Creates the file, if this process has none yet. Called at the first saved tensor.
  void open();
  void write(const StepEvent& event);
  /// Whether to collect a DetailEvent for this step. Few enough that the file stays bounded.
  [[nodiscard]] bool wants_detail(std::uint64_t step) const;
  void write(const DetailEvent& event);
  void write(const MemoryEvent& event);
  /// The process's peak, as of the last step that went into a file. It makes no system call.
  [[nodiscard]] std::uint64_t peak_bytes() const;
  void write(const SampleEvent& event);
  /// Logs and records the first warning of each `topic`.
  void warn(const std::string& topic, const std::string& message);
  /// Writes the last line and logs the summary. Does nothing unless `open` was called.
  void close(const ExitEvent& event);
  /// In a forked child: forgets the parent's file, without writing to it. `open` starts a new one.
  void forget_parent();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace comet
