#include "profiler/report.hpp"

#include <algorithm>
#include <bit>
#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <optional>
#include <set>
#include <utility>

#include "profiler/line_file.hpp"
#include "profiler/lines.hpp"
#include "profiler/log.hpp"
#include "profiler/process.hpp"
#include "profiler/summary.hpp"
#include "profiler/thinning.hpp"
#include "profiler/units.hpp"

namespace comet {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::size_t max_warnings = 32;  // Past that many kinds, more would only bury the training log.

}  // namespace

struct Report::State {
  State(RunInfo run_info, Settings run_settings)
      : info(std::move(run_info)), settings(std::move(run_settings)) {}

  RunInfo info;
  Settings settings;
  std::set<std::string> warned;
  std::vector<std::string> early_warnings;  ///< Lines that wait for the file.

  bool opened = false;
  bool closed = false;
  bool forked = false;
  Process process;
  Clock::time_point start;
  std::optional<LineFile> file;
  Progress progress;
  Summary summary;
  std::uint64_t largest_saved = 0, largest_stored = 0;
  Thinner steps{1000}, samples{250}, alarms{250}, details{128};

  /// Runs `action` if there is a file, and gives the file up at its first failure.
  template <class Action>
  void with_file(const Action& action) {
    if (!file) return;
    try {
      action(*file);
    } catch (const std::exception& error) {
      give_up(error);
    }
  }

  void give_up(const std::exception& error) {
    file.reset();
    log(Level::warning, "cannot write a report in " + info.directory + ": " + error.what() +
                            ". Training goes on without one; LIBCOMET_REPORT_DIR names another directory.");
  }

  const Progress& now() {
    progress.seconds = std::chrono::duration<double>(Clock::now() - start).count();
    progress.peak_bytes = std::max(progress.peak_bytes, peak_resident_bytes());
    return progress;
  }

  /// A step that sets a record by 2% is kept, since that is the one that runs out of memory.
  bool keeps(const StepEvent& event) {
    const bool record = event.saved_bytes > largest_saved + largest_saved / 50 ||
                        event.stored_bytes > largest_stored + largest_stored / 50;
    if (record) {
      largest_saved = std::max(largest_saved, event.saved_bytes);
      largest_stored = std::max(largest_stored, event.stored_bytes);
    }
    return steps.pass() || record;
  }

  [[nodiscard]] std::string last_words(const ExitEvent& event) const {
    const std::string rank = process.world_size > 1 ? "rank " + std::to_string(process.rank) + ": " : "";
    std::string text = rank + summary.peak_line(progress);
    if (process.rank != 0) return text;  // One line each is enough from the other ranks.
    text += "\n" + summary.details(event, progress, settings.source);
    if (file) text += "\nfor the whole peak, and advice: cometctl report " + shell_word(file->path());
    return text;
  }
};

std::string report_directory() {
  const char* named = std::getenv("LIBCOMET_REPORT_DIR");
  const std::string directory = named == nullptr ? "comet-reports" : named;
  if (directory.empty()) return "";
  std::error_code error;
  const auto absolute = std::filesystem::absolute(directory, error);
  return error ? directory : absolute.string();
}

Report::Report(RunInfo info, const Settings& settings)
    : state_(std::make_unique<State>(std::move(info), settings)) {}

Report::~Report() = default;

void Report::open() {
  State& s = *state_;
  if (std::exchange(s.opened, true)) return;
  s.start = Clock::now();
  try {
    s.process = this_process();
    // A child inherits RANK, but is not that rank of its parent's job.
    if (s.forked) s.process.run += "-" + std::to_string(s.process.pid);
    if (s.info.directory.empty()) return;
    std::string host = s.process.host;
    std::ranges::replace(host, '/', '_');
    s.file.emplace(s.info.directory, host,
                   "-rank" + std::to_string(s.process.rank) + "-" + std::to_string(s.process.pid) + ".jsonl");
    s.file->append(start_line(s.process, s.info, s.settings));
    for (std::string& line : std::exchange(s.early_warnings, {})) s.file->append(std::move(line));
  } catch (const std::exception& error) {
    s.give_up(error);
  }
}

void Report::write(const StepEvent& event) {
  State& s = *state_;
  s.summary.note(event);
  s.progress.total_saved_bytes += event.saved_bytes;
  s.progress.total_stored_bytes += event.stored_bytes;
  s.with_file([&](LineFile& file) {
    // A thinned step is still written, over the one before, so that even `kill -9` leaves the last step.
    file.update(step_line(event, s.now()), s.keeps(event));
  });
}

bool Report::wants_detail(std::uint64_t step) const {
  const bool writing = state_->opened ? state_->file.has_value() : !state_->info.directory.empty();
  return writing && (step <= 4 || std::has_single_bit(step));
}

void Report::write(const DetailEvent& event) {
  state_->with_file([&](LineFile& file) {
    if (!state_->details.pass()) return;
    const bool too_large = event.places.size() > max_places || event.timeline.size() > max_moments;
    file.append(too_large ? detail_line(bounded(event), true) : detail_line(event, false));
  });
}

void Report::write(const MemoryEvent& event) {
  state_->summary.note(event);
  state_->with_file([&](LineFile& file) { file.append(memory_line(event)); });
}

std::uint64_t Report::peak_bytes() const { return state_->progress.peak_bytes; }

void Report::write(const SampleEvent& event) {
  state_->with_file([&](LineFile& file) {
    if ((event.action.empty() ? state_->samples : state_->alarms).pass()) file.append(sample_line(event));
  });
}

void Report::warn(const std::string& topic, const std::string& message) {
  State& s = *state_;
  if (s.warned.size() >= max_warnings || !s.warned.insert(topic).second) return;
  log(Level::warning, message);
  std::string line = warning_line(topic, message, s.summary.last_step().step);
  if (s.opened) {
    s.with_file([&](LineFile& file) { file.append(line); });
  } else {
    s.early_warnings.push_back(std::move(line));
  }
}

void Report::close(const ExitEvent& event) {
  State& s = *state_;
  if (!s.opened || std::exchange(s.closed, true)) return;
  s.now();
  s.with_file([&](LineFile& file) { file.append(exit_line(event, s.progress)); });
  log(Level::info, s.last_words(event));
  s.file.reset();
}

void Report::forget_parent() {
  auto fresh = std::make_unique<State>(state_->info, state_->settings);
  fresh->forked = true;
  fresh->warned = std::move(state_->warned);
  state_ = std::move(fresh);
}

}  // namespace comet
