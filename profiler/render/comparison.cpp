// Two runs side by side, each by its worst rank.
#include <algorithm>
#include <array>
#include <map>

#include "profiler/reading/analysis.hpp"
#include "profiler/render/render.hpp"
#include "profiler/render/table.hpp"
#include "profiler/units.hpp"

namespace comet {
namespace {

std::string change(double a, double b) {
  if (a <= 0 || a == b) return "";
  return (b > a ? "+" : "-") + format_percent(std::abs(b - a), a);
}

std::vector<std::string> bytes_row(const std::string& name, std::uint64_t a, std::uint64_t b) {
  return {name, format_bytes(a), format_bytes(b), change(static_cast<double>(a), static_cast<double>(b))};
}

void print_totals(std::ostream& out, const Rank& a, const Rank& b) {
  Table table("lrrr", {"", "A", "B", "change"});
  const auto add = [&](const std::string& name, const auto& cell) { table.add({name, cell(a), cell(b)}); };
  add("policy", [](const Rank& r) { return shortened(r.header.policy, 32); });
  add("steps", [](const Rank& r) { return std::to_string(r.last.step); });
  table.add(bytes_row("saved, last step", a.last.saved_bytes, b.last.saved_bytes));
  table.add(bytes_row("stored, last step", a.last.stored_bytes, b.last.stored_bytes));
  add("ratio", [](const Rank& r) { return format_ratio(r.last.saved_bytes, r.last.stored_bytes); });
  table.add(bytes_row("stored, largest step", a.largest.stored_bytes, b.largest.stored_bytes));
  table.add(bytes_row("peak memory", a.peak_bytes, b.peak_bytes));
  if (a.last.device_peak_bytes && b.last.device_peak_bytes) {
    table.add(bytes_row("device peak", *a.last.device_peak_bytes, *b.last.device_peak_bytes));
  }
  if (const double first = step_seconds(a), second = step_seconds(b); first > 0 && second > 0) {
    table.add({"time a step", format_seconds(first), format_seconds(second), change(first, second)});
  }
  add("time in libcomet", [](const Rank& r) { return format_percent(r.library_seconds, r.seconds); });
  if (a.measured_noise || b.measured_noise) {
    add("noise", [](const Rank& r) { return r.measured_noise ? format_brief(*r.measured_noise) : "-"; });
  }
  out << '\n';
  table.print(out);
}

void print_places(std::ostream& out, const Rank& a, const Rank& b, std::size_t top) {
  if (a.detail.step == 0 || b.detail.step == 0) return;
  using Name = std::pair<std::string, std::string>;  // Ids mean nothing outside their own run.
  using Entry = std::pair<Name, std::array<std::uint64_t, 2>>;
  std::map<Name, std::array<std::uint64_t, 2>> stored;
  for (const PlaceEvent& p : a.detail.places) stored[{module_label(p), reader_label(p)}][0] += p.stored_bytes;
  for (const PlaceEvent& p : b.detail.places) stored[{module_label(p), reader_label(p)}][1] += p.stored_bytes;
  const auto distance = [](const Entry& e) {
    return std::ranges::max(e.second) - std::ranges::min(e.second);
  };
  std::vector<Entry> entries(stored.begin(), stored.end());
  std::erase_if(entries, [&](const Entry& entry) { return distance(entry) == 0; });
  std::ranges::stable_sort(entries, std::greater{}, distance);
  entries.resize(std::min(entries.size(), top));
  if (entries.empty()) return;

  Table table("llrrr", {"module", "op.field", "A", "B", "change"});
  for (const auto& [name, bytes] : entries) {
    auto row = bytes_row(shortened(name.second, 44), bytes[0], bytes[1]);
    row.insert(row.begin(), shortened(name.first, 44));
    table.add(row);
  }
  out << "\nLargest differences in stored bytes, between A's step " << a.detail.step << " and B's step "
      << b.detail.step << '\n';
  table.print(out);
}

}  // namespace

void render_comparison(std::ostream& out, const Run& a, const Run& b, std::size_t top) {
  for (const auto& [label, run] : {std::pair("A: ", &a), std::pair("B: ", &b)}) {
    const Process& process = run->worst().header.process;
    const std::string ranks =
        ", rank " + std::to_string(process.rank) + ", the worst of " + std::to_string(run->ranks.size());
    out << label << time_label(process.started) << (run->ranks.size() > 1 ? ranks : "") << ", "
        << shortened(command_label(process), 76) << '\n';
    for (const std::string& note : notes_on(*run)) print_paragraph(out, "   Note: ", note);
  }
  print_totals(out, a.worst(), b.worst());
  print_places(out, a.worst(), b.worst(), top);
}

}  // namespace comet
