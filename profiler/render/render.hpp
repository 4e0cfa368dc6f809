// Every view of a run. `shown` is the one of its ranks whose places and history appear.
#pragma once

#include <cstddef>
#include <cstdint>
#include <ostream>
#include <string>

#include "config/settings.hpp"
#include "profiler/reading/run.hpp"

namespace comet {

struct ViewOptions {
  Amount memory;  ///< For which the largest batch is estimated. By default, all of the run's device.
  // These three are for a terminal.
  std::size_t top = 15;  ///< How many rows of layers.
  bool joins_repeats = true;
  std::size_t width = SIZE_MAX;
};

void render_text(std::ostream& out, const Run& run, const Rank& shown, const ViewOptions& view);
/// The latest step in one line, for `--follow`.
std::string progress_line(const Run& run);
void render_comparison(std::ostream& out, const Run& a, const Run& b, std::size_t top);

/// One row for each place of each rank.
void render_csv(std::ostream& out, const Run& run);
/// In ASCII alone.
std::string render_json(const Run& run, const Rank& shown, const ViewOptions& view, int indent);
/// One page that needs no network.
void render_html(std::ostream& out, const Run& run, const Rank& shown, const ViewOptions& view);
/// The Trace Event format, which Perfetto opens.
void render_trace(std::ostream& out, const Run& run);

}  // namespace comet
