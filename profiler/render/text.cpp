// A run for a terminal.
#include <algorithm>

#include "profiler/names.hpp"
#include "profiler/reading/analysis.hpp"
#include "profiler/reading/layers.hpp"
#include "profiler/render/render.hpp"
#include "profiler/render/table.hpp"
#include "profiler/render/text_peak.hpp"
#include "profiler/units.hpp"

namespace comet {
namespace {

std::string bytes_or_nothing(const std::optional<std::uint64_t>& bytes) {
  return bytes ? format_bytes(*bytes) : "";
}

std::string sizes(const Step& step) {
  return "saved " + format_bytes(step.saved_bytes) + ", stored " + format_bytes(step.stored_bytes) +
         ", ratio " + format_ratio(step.saved_bytes, step.stored_bytes);
}

std::string rank_number(const Rank& rank) { return std::to_string(rank.header.process.rank); }

void print_heading(std::ostream& out, const Run& run, const Rank& shown) {
  const Header& header = shown.header;
  out << shortened(command_label(header.process), 100) << '\n';
  print_paragraph(out, "",
                  time_label(header.process.started) + " on " + header.process.host + ", " +
                      (header.framework.empty() ? "" : header.framework + ", ") + "policy " + header.policy +
                      (header.policy == header.method ? "" : " (method " + header.method + ")") + ", " +
                      std::string(name_of(shown.ending)));
  for (const std::string& note : notes_on(run)) print_paragraph(out, "Note: ", note);
}

void print_ranks(std::ostream& out, const Run& run, const Rank& shown) {
  Table table("rlrrrrrrl", {"rank", "host", "steps", "saved", "stored", "ratio", "peak", "device peak", ""});
  std::uint64_t saved = 0, stored = 0;
  const Rank& worst = run.worst();
  for (const Rank& rank : run.ranks) {
    const Step& step = rank.largest;
    std::string remark = rank.ending == Ending::finished ? "" : std::string(name_of(rank.ending));
    if (&rank == &worst) remark += remark.empty() ? "worst" : ", worst";
    table.add({rank_number(rank), shortened(rank.header.process.host, 24), std::to_string(rank.last.step),
               format_bytes(step.saved_bytes), format_bytes(step.stored_bytes),
               format_ratio(step.saved_bytes, step.stored_bytes), format_bytes(rank.peak_bytes),
               bytes_or_nothing(rank.last.device_peak_bytes), remark});
    saved += step.saved_bytes;
    stored += step.stored_bytes;
  }
  table.add({"all", "", "", format_bytes(saved), format_bytes(stored), format_ratio(saved, stored)});
  out << "\nEach rank's largest step\n";
  table.print(out);
  out << "The worst is rank " << rank_number(worst) << ". What follows is rank " << rank_number(shown)
      << "'s.\n";
}

void print_totals(std::ostream& out, const Rank& rank) {
  Table table("ll", {});
  const Step& last = rank.last;
  table.add({"Step " + std::to_string(last.step), sizes(last)});
  if (rank.largest.stored_bytes > last.stored_bytes + last.stored_bytes / 20) {
    table.add({"Largest", sizes(rank.largest) + ", at step " + std::to_string(rank.largest.step)});
  }
  if (last.recomputed_bytes > 0) {
    table.add({"Recomputed", format_bytes(last.recomputed_bytes) + " of what is saved, for " +
                                 format_percent(last.recompute_seconds, last.seconds) + " of the time"});
  }
  if (last.moved_bytes > 0)
    table.add({"Moved", format_bytes(last.moved_bytes) + " more is stored off the device"});
  if (last.in_use_bytes > 0) {
    table.add({"In use", format_bytes(last.in_use_bytes) + " more is saved, and held by the program too"});
    if (const auto& largest = rank.detail.largest_in_use)
      table.add(
          {"", "the largest is " + shortened(reader_label(*largest) + " in " + module_label(*largest), 72)});
  }
  if (last.estimated_bytes) {
    table.add({"Under auto", "about " + format_bytes(*last.estimated_bytes) + ", ratio " +
                                 format_ratio(last.saved_bytes, *last.estimated_bytes)});
  }
  if (last.device_peak_bytes) table.add({"On the host", "a peak of " + format_bytes(rank.peak_bytes)});
  table.add({"Time", format_seconds(rank.seconds) + ", " +
                         format_percent(rank.library_seconds, rank.seconds) + " of it in libcomet"});
  if (rank.measured_noise) {
    table.add({"Noise", format_brief(*rank.measured_noise) + (last.estimated_bytes ? " under auto," : "") +
                            " at the latest sample" +
                            (rank.header.method == "auto"
                                 ? "; gradient_noise is " + format_brief(rank.header.gradient_noise)
                                 : "")});
    if (const std::uint64_t bytes = unmeasured_bytes(rank); bytes > 0) {
      table.add({"", "not measured for " + format_bytes(bytes) + " of what is saved"});
    }
  } else if (rank.header.method == "auto") {
    table.add({"Noise", "not measured"});
  }
  out << '\n';
  table.print(out);
}

std::string bound_label(const PlaceEvent& place) {
  if (place.relative_bound) return format_brief(*place.relative_bound) + " rms";
  return place.absolute_bound ? format_brief(*place.absolute_bound) + " abs" : "";
}

std::string noise_label(const Rank& rank, const PlaceEvent& place) {
  if (place.noise_share) return format_percent(*place.noise_share, 1);
  return is_unmeasured(rank, place) ? "not measured" : "";
}

void print_places(std::ostream& out, const Rank& rank, const ViewOptions& view) {
  const std::size_t top = view.top;
  const std::vector<LayerRow> places = layer_rows(rank.detail, view.joins_repeats);
  if (places.empty() || top == 0) return;
  // Under observe, three columns would say the same in every row.
  const bool observed = rank.last.estimated_bytes.has_value();
  Table table("lllrrrrrl", {"module", "op.field", "encoding", "bound", "saved",
                            observed ? "under auto" : "stored", "ratio", "noise", "source"});
  PlaceEvent rest;
  for (std::size_t i = 0; i < places.size(); ++i) {
    const PlaceEvent& place = places[i];
    const std::uint64_t stored = place.estimated_bytes.value_or(place.stored_bytes);
    if (i >= top) {
      rest.saved_bytes += place.saved_bytes;
      rest.stored_bytes += stored;
      continue;
    }
    table.add({shortened(module_label(place), 72), shortened(reader_label(place), 44),
               observed ? "" : shortened(encoding_label(place), 32), bound_label(place),
               format_bytes(place.saved_bytes), format_bytes(stored), format_ratio(place.saved_bytes, stored),
               noise_label(rank, place), shortened(place.source.substr(place.source.rfind('/') + 1), 32)});
  }
  if (places.size() > top) {
    table.add({std::to_string(places.size() - top) + " more (--all)", "", "", "",
               format_bytes(rest.saved_bytes), format_bytes(rest.stored_bytes),
               format_ratio(rest.saved_bytes, rest.stored_bytes)});
  }
  out << "\nSaved tensors by layer, at step " << rank.detail.step << '\n';
  enum Column : std::uint8_t { encoding = 2, bound = 3, ratio = 6, noise = 7, source = 8 };
  const bool whole = table.fit(view.width, {noise, source, bound, encoding, ratio});
  table.print(out);
  if (!whole) out << "  A wider terminal, --csv or --html shows more columns.\n";
}

void print_uncompressed(std::ostream& out, const Step& step) {
  if (std::ranges::max(step.uncompressed) == 0) return;
  Table table("lrrl", {"reason", "bytes", "of stored", ""});
  for (std::size_t i = 0; i < reason_count; ++i) {
    const std::uint64_t bytes = step.uncompressed[i];
    if (bytes == 0) continue;
    table.add({std::string(reason_names[i]), format_bytes(bytes),
               format_percent(static_cast<double>(bytes), static_cast<double>(step.stored_bytes)),
               std::string(explanation_of(static_cast<Reason>(i)))});
  }
  out << "\nNot compressed, at step " << step.step << '\n';
  table.print(out);
}

}  // namespace

void render_text(std::ostream& out, const Run& run, const Rank& shown, const ViewOptions& view) {
  print_heading(out, run, shown);
  if (run.ranks.size() > 1) print_ranks(out, run, shown);
  print_peak(out, shown);
  print_what_if(out, shown, view.memory);
  if (shown.last.step > 0) print_totals(out, shown);
  print_places(out, shown, view);
  print_uncompressed(out, shown.last);
  print_advice(out, shown);
}

std::string progress_line(const Run& run) {
  const Rank& rank = run.worst();
  if (rank.last.step == 0) return "";
  return "step " + std::to_string(rank.last.step) + ": " + sizes(rank.last) + ", peak " +
         format_bytes(rank.last.device_peak_bytes.value_or(rank.last.peak_bytes)) +
         (run.ranks.size() > 1
              ? " (rank " + rank_number(rank) + ", the worst of " + std::to_string(run.ranks.size()) + ")"
              : "");
}

}  // namespace comet
