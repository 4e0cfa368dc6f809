// cometctl report, and cometctl compare
#include "profiler/report.hpp"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <thread>

#include "cli/commands.hpp"
#include "cli/output.hpp"
#include "config/load.hpp"
#include "profiler/reading/analysis.hpp"
#include "profiler/reading/catalog.hpp"
#include "profiler/render/render.hpp"
#include "profiler/render/table.hpp"
#include "profiler/units.hpp"

namespace comet {
namespace {

constexpr std::chrono::milliseconds poll_interval{250};

/// No path means the report directory, and the directory that training ran in stands for the one inside it.
std::string located(const std::string& path) {
  constexpr const char* usual = "comet-reports";
  if (path.empty()) {
    const std::string directory = report_directory();
    return directory.empty() ? usual : directory;
  }
  const std::filesystem::path inside = std::filesystem::path(path) / usual;
  std::error_code ignored;
  return std::filesystem::is_directory(inside, ignored) && find_runs(path).runs.empty() ? inside.string()
                                                                                        : path;
}

/// A file or a pipe has room for everything.
std::size_t output_width() {
  winsize window{};
  return ioctl(STDOUT_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col > 0 ? window.ws_col : SIZE_MAX;
}

/// Oldest first, and at least one.
std::vector<RunFiles> runs_in(const std::string& path) {
  Catalog catalog = find_runs(path);
  constexpr std::size_t most_notes = 5;
  for (std::size_t i = 0; i < std::min(catalog.skipped.size(), most_notes); ++i) {
    std::cerr << "cometctl: skipping " << catalog.skipped[i] << '\n';
  }
  if (catalog.runs.empty()) {
    throw ReportError(printable(path) +
                      (std::filesystem::exists(path) ? " holds no report." : " does not exist.") +
                      " Training writes one: cometctl run -- python train.py");
  }
  return std::move(catalog.runs);
}

Run latest_run(const std::string& path) { return read_run(runs_in(path).back()); }

/// Ranks start one after another. Those that are already being read keep their place in their files.
void add_late_ranks(RunFiles& files) {
  if (files.size() >= files.front().process().world_size) return;
  Catalog catalog = find_runs(files.front().rank().path);
  if (catalog.runs.empty()) return;
  const auto rank_of = [](const RankReader& file) { return file.process().rank; };
  for (RankReader& file : catalog.runs.front()) {
    const auto at = std::ranges::lower_bound(files, rank_of(file), {}, rank_of);
    if (at == files.end() || rank_of(*at) != rank_of(file)) files.insert(at, std::move(file));
  }
}

bool is_running(const Run& run) { return std::ranges::count(run.ranks, Ending::running, &Rank::ending) > 0; }

/// A job has no report until it has loaded its data, and the run before it must not be taken for it.
void wait_for_a_live_run(const std::string& directory) {
  Catalog before = find_runs(directory);
  if (!before.runs.empty() && is_running(read_run(before.runs.back()))) return;
  const double ended = before.runs.empty() ? 0 : before.runs.back().front().process().started;
  std::cerr << "cometctl: nothing is running in " << printable(directory) << "; waiting for the next run\n";
  while (true) {
    std::this_thread::sleep_for(poll_interval);
    const Catalog now = find_runs(directory);
    if (!now.runs.empty() && now.runs.back().front().process().started > ended) return;
  }
}

Run follow(const std::string& path, std::ostream& progress) {
  if (!path.ends_with(".jsonl") && !std::filesystem::is_regular_file(path)) wait_for_a_live_run(path);
  RunFiles files = std::move(runs_in(path).back());
  std::string shown;
  while (true) {
    add_late_ranks(files);
    Run run = read_run(files);
    if (!is_running(run)) {
      if (!shown.empty()) progress << '\n';
      return run;
    }
    if (std::string line = progress_line(run); line != shown) {
      shown = std::move(line);
      progress << shown << '\n' << std::flush;
    }
    std::this_thread::sleep_for(poll_interval);
  }
}

const Rank& rank_to_show(const Run& run, const std::optional<std::uint64_t>& number) {
  if (!number) return run.worst();
  std::string numbers;
  for (const Rank& rank : run.ranks) {
    if (rank.header.process.rank == *number) return rank;
    numbers += (numbers.empty() ? "" : ", ") + std::to_string(rank.header.process.rank);
  }
  throw ReportError("this run has no report from rank " + std::to_string(*number) + ", only from " + numbers +
                    ".");
}

void list_runs(const std::string& path) {
  Table table("lrlll", {"started", "ranks", "policy", "command", "report"});
  for (const RunFiles& files : runs_in(path)) {
    const Header& header = files.front().rank().header;
    table.add({time_label(header.process.started), std::to_string(files.size()), shortened(header.policy, 24),
               shortened(command_label(header.process), 48), shell_word(files.front().rank().path)});
  }
  table.print(std::cout);
}

template <class Write>
void write_view(const std::string& file, const Write& write) {
  // `report --html comet-reports/*.jsonl` is an easy slip, and would destroy the report.
  if (file.ends_with(".jsonl")) {
    throw ReportError("refusing to write over " + printable(file) +
                      ": --html and --trace take the file to write, and the report comes apart from them.");
  }
  write_file(file, write);
  if (file != "-") std::cerr << "Wrote " << printable(file) << '\n';
}

}  // namespace

int report_command(const ReportOptions& options) {
  const std::string path = located(options.path);
  if (options.list) {
    list_runs(path);
    return 0;
  }
  const ViewOptions view{.memory = options.memory ? parse_amount(*options.memory, "--memory") : Amount{},
                         .top = options.top,
                         .joins_repeats = !options.each_layer,
                         .width = output_width()};
  const bool as_text = !options.json && !options.csv && !options.html && !options.trace;
  const Run run = options.follow ? follow(path, as_text ? std::cout : std::cerr) : latest_run(path);
  const Rank& shown = rank_to_show(run, options.rank);
  const Run chosen = options.rank ? Run{{shown}} : Run{};
  const Run& listed = options.rank ? chosen : run;

  if (as_text) render_text(std::cout, run, shown, view);
  if (options.json) std::cout << render_json(run, shown, view, 2) << '\n';
  if (options.csv) render_csv(std::cout, listed);
  if (options.html) write_view(*options.html, [&](std::ostream& out) { render_html(out, run, shown, view); });
  if (options.trace) write_view(*options.trace, [&](std::ostream& out) { render_trace(out, listed); });
  if (options.csv || options.trace) {  // These have no room for notes.
    for (const std::string& note : notes_on(run)) print_paragraph(std::cerr, "cometctl: ", note);
  }
  return 0;
}

int compare_command(const std::vector<std::string>& paths, std::size_t top) {
  if (paths.size() == 2) {
    const Run a = latest_run(located(paths[0]));
    render_comparison(std::cout, a, latest_run(located(paths[1])), top);
    return 0;
  }
  const std::string path = located(paths.empty() ? "" : paths[0]);
  std::vector<RunFiles> runs = runs_in(path);
  if (runs.size() < 2)
    throw ReportError(printable(path) + " holds one run. Name another: cometctl compare A B");
  render_comparison(std::cout, read_run(runs[runs.size() - 2]), read_run(runs.back()), top);
  return 0;
}

}  // namespace comet
