#include "profiler/reading/analysis.hpp"

#include <algorithm>
#include <array>
#include <ctime>
#include <map>
#include <set>
#include <span>

#include "profiler/names.hpp"
#include "profiler/units.hpp"

namespace comet {
namespace {

/// The memory that one tensor takes, uncompressed and compressed.
struct Copies {
  std::uint32_t place = 0;
  std::uint64_t plain = 0, stored = 0;
};

/// Of each tensor, once `moments` have passed.
std::map<std::uint64_t, Copies> copies_after(std::span<const Moment> moments) {
  std::map<std::uint64_t, Copies> alive;
  for (const Moment& moment : moments) {
    Copies& copies = alive[moment.tensor];
    switch (moment.kind) {
      case Moment::Kind::saved:
      case Moment::Kind::decoded:
        copies = {moment.place, moment.bytes, copies.stored};
        break;
      case Moment::Kind::encoded:
        copies = {moment.place, 0, moment.bytes};
        break;
      case Moment::Kind::dropped:
        copies.plain = 0;
        break;
      case Moment::Kind::freed:
        copies = {};
        break;
      case Moment::Kind::idle:
      case Moment::Kind::backward:
        break;
    }
  }
  return alive;
}

std::map<std::uint32_t, std::uint64_t> bytes_by_place(std::span<const Moment> timeline,
                                                      const std::map<std::uint64_t, Copies>& alive) {
  // The table of places lists only what was idle, so a weight or an input belongs to none of them.
  std::set<std::uint64_t> was_idle;
  for (const Moment& moment : timeline) {
    if (moment.kind == Moment::Kind::idle) was_idle.insert(moment.tensor);
  }
  std::map<std::uint32_t, std::uint64_t> by_place;
  for (const auto& [tensor, copies] : alive) {
    if (was_idle.contains(tensor)) by_place[copies.place] += copies.plain + copies.stored;
  }
  return by_place;
}

}  // namespace

std::string module_label(const PlaceEvent& place) { return place.module.empty() ? "(model)" : place.module; }

std::string reader_label(const PlaceEvent& place) {
  if (place.op.empty()) return "(unknown)";
  return place.field.empty() ? place.op : place.op + "." + place.field;
}

std::string shape_label(const PlaceEvent& place) {
  std::string label;
  for (const std::int64_t extent : place.shape) label += (label.empty() ? "" : "x") + std::to_string(extent);
  return label;
}

std::string encoding_label(const PlaceEvent& place) {
  const bool stored = !place.encoding.empty() && place.encoding != "none";
  if (!place.reason) return place.encoding;
  return (stored ? place.encoding + ", some " : "none: ") + std::string(name_of(*place.reason));
}

std::string command_label(const Process& process) {
  std::string label;
  for (const std::string& word : process.command) {
    label += label.empty() ? shell_word(word.substr(word.rfind('/') + 1)) : " " + shell_word(word);
  }
  return label;
}

std::string time_label(double unix_time) {
  const auto time = static_cast<std::time_t>(std::clamp(unix_time, 0.0, 1e11));
  std::tm parts{};
  localtime_r(&time, &parts);
  std::array<char, 32> text{};
  return {text.data(), std::strftime(text.data(), text.size(), "%Y-%m-%d %H:%M:%S", &parts)};
}

std::string_view name_of(Ending ending) {
  constexpr std::array<std::string_view, 3> names{"finished", "running", "cut off"};
  return names.at(static_cast<std::size_t>(ending));
}

std::string_view explanation_of(Reason reason) {
  constexpr auto explanations = std::to_array<std::string_view>({
      "under min_tensor_size",
      "would shrink by less than min_ratio",
      "every bit is needed, and they do not shrink",
      "its reader is unknown, so it is kept exactly",
      "a copy or a function of a weight",
      "a rule of the policy says so",
      "the method is observe",
      "on a device, or in memory, that libcomet leaves alone",
      "memory_limit or memory_budget has room for it",
      "backward needs it too soon",
      "used by code that libcomet cannot follow",
      "the device has no room for its stored copy",
      "storing it failed",
  });
  static_assert(explanations.size() == reason_count);
  return explanations.at(static_cast<std::size_t>(reason));
}

std::vector<const PlaceEvent*> largest_places(const DetailEvent& detail) {
  std::vector<const PlaceEvent*> places;
  for (const PlaceEvent& place : detail.places) places.push_back(&place);
  std::ranges::stable_sort(places, std::greater{}, &PlaceEvent::stored_bytes);
  return places;
}

bool is_unmeasured(const Rank& rank, const PlaceEvent& place) {
  // The first step is described before its own sample.
  return rank.header.method == "auto" && rank.detail.step > 1 && !place.noise_share &&
         (place.relative_bound || place.absolute_bound);
}

std::uint64_t unmeasured_bytes(const Rank& rank) {
  std::uint64_t bytes = 0;
  for (const PlaceEvent& place : rank.detail.places)
    bytes += is_unmeasured(rank, place) ? place.saved_bytes : 0;
  return bytes;
}

double step_seconds(const Rank& rank) {
  const std::vector<Step> steps = rank.history.items();
  if (steps.size() < 2) return 0;
  return (steps.back().seconds - steps.front().seconds) /
         static_cast<double>(steps.back().step - steps.front().step);
}

Peak peak_of(const DetailEvent& detail) {
  const std::vector<Moment>& timeline = detail.timeline;
  if (timeline.empty()) return {};
  const auto top = std::ranges::max_element(timeline, {}, &Moment::held_bytes);
  Peak peak{.seconds = top->seconds + top->duration,
            .held_bytes = top->held_bytes,
            .plain_bytes = std::ranges::max(timeline, {}, &Moment::plain_bytes).plain_bytes};

  auto by_place = bytes_by_place(timeline, copies_after({timeline.begin(), top + 1}));
  std::uint64_t rest = peak.held_bytes;
  for (const PlaceEvent& place : detail.places) {
    const std::uint64_t bytes = std::min(by_place[place.id], rest);
    if (bytes > 0) peak.holders.push_back({&place, bytes});
    rest -= bytes;
  }
  if (rest > 0) peak.holders.push_back({nullptr, rest});
  std::ranges::stable_sort(peak.holders, std::greater{}, &Holder::bytes);
  return peak;
}

std::vector<std::string> notes_on(const Run& run) {
  std::vector<std::string> notes;
  const std::uint64_t world_size = run.ranks.front().header.process.world_size;
  if (run.ranks.size() < world_size) {
    notes.push_back("Only " + std::to_string(run.ranks.size()) + " of the job's " +
                    std::to_string(world_size) +
                    " ranks have a report here. Copy the others into the same directory to merge them.");
  }
  std::set<std::string> warned;
  std::size_t cut = 0;
  for (const Rank& rank : run.ranks) {
    const std::string who =
        run.ranks.size() > 1 ? "Rank " + std::to_string(rank.header.process.rank) + "'s" : "The";
    if ((rank.ending == Ending::cut_off || rank.partial_line) && cut++ == 0) {
      notes.push_back(who + " report is cut off " + (rank.partial_line ? "inside a line " : "") +
                      "after step " + std::to_string(rank.last.step) +
                      ": the process was killed or crashed. It is read up to its last whole line.");
    }
    if (rank.damaged_lines > 0) {
      notes.push_back(who + " report has " + format_count(rank.damaged_lines, "damaged line") +
                      ", skipped; the first is line " + std::to_string(rank.first_damaged_line) + ".");
    }
    for (const std::string& warning : rank.warnings) {
      if (warned.insert(warning).second) notes.push_back("Warning during training: " + warning);
    }
  }
  if (cut > 1) notes.push_back("In all, " + format_count(cut, "rank") + " are cut off.");
  return notes;
}

}  // namespace comet
