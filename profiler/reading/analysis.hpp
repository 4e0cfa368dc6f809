// What every view of a report works out from it.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "profiler/reading/run.hpp"

namespace comet {

/// The module's path, or "(model)" outside any submodule.
std::string module_label(const PlaceEvent& place);
/// "Convolution.input".
std::string reader_label(const PlaceEvent& place);
/// "32x64x56x56".
std::string shape_label(const PlaceEvent& place);
/// The encoding, or why there is none.
std::string encoding_label(const PlaceEvent& place);
std::string command_label(const Process& process);
/// In local time.
std::string time_label(double unix_time);
std::string_view name_of(Ending ending);
std::string_view explanation_of(Reason reason);

/// Largest stored size first.
std::vector<const PlaceEvent*> largest_places(const DetailEvent& detail);

/// Whether the run's method measures noise, this place is lossy, and no sample has told what noise it adds.
bool is_unmeasured(const Rank& rank, const PlaceEvent& place);
/// The saved bytes of those places.
std::uint64_t unmeasured_bytes(const Rank& rank);

/// The mean, without the first step, which warms everything up. 0 if there is no other.
double step_seconds(const Rank& rank);

struct Holder {
  const PlaceEvent* place = nullptr;  ///< Null for tensors that the program itself holds too.
  std::uint64_t bytes = 0;
};

/// The moment of a step at which saved tensors took the most memory.
struct Peak {
  double seconds = 0;
  std::uint64_t held_bytes = 0;
  std::uint64_t plain_bytes = 0;  ///< The step's own peak without compression, whenever that was.
  std::vector<Holder> holders;    ///< Largest first.
};
Peak peak_of(const DetailEvent& detail);

/// What the reader must know before trusting the figures: missing ranks, cut files, the run's warnings.
std::vector<std::string> notes_on(const Run& run);

}  // namespace comet
