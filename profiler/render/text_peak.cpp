#include "profiler/render/text_peak.hpp"

#include <sstream>

#include "config/text.hpp"
#include "profiler/advice/advice.hpp"
#include "profiler/advice/what_if.hpp"
#include "profiler/reading/whole_peak.hpp"
#include "profiler/render/table.hpp"
#include "profiler/units.hpp"

namespace comet {
namespace {

std::string remark_on_rest(const Rank& rank, const WholePeak& peak) {
  if (!peak.is_split()) return "this report does not tell weights and the like apart";
  if (peak.excess_before_training() > 0)
    return format_bytes(peak.excess_before_training()) + " of it was freed before training";
  return format_bytes(rank.memory.rest_before_training) + " was there before training";
}

void print_policy(std::ostream& out, const Advice& advice) {
  std::istringstream policy(advice.policy);
  for (std::string line; std::getline(policy, line);) out << "        " << printable(line) << '\n';
}

}  // namespace

void print_peak(std::ostream& out, const Rank& rank) {
  const WholePeak peak(rank);
  if (peak.bytes() == 0) return;
  out << '\n';
  print_paragraph(out, "", peak_heading(peak));
  constexpr double longest_bar = 30;
  Table table("lrrl", {});
  for (std::size_t index = 0; index < part_count; ++index) {
    const std::uint64_t bytes = peak.parts().parts[index];
    if (bytes == 0) continue;
    const double part = share(bytes, peak.bytes());
    const bool is_rest = static_cast<MemoryPart>(index) == MemoryPart::rest;
    const std::string bar(scaled(1, std::min(part, 1.0) * longest_bar + 0.5), '#');
    table.add({std::string(part_names[index].label), format_bytes(bytes), format_percent(part, 1),
               is_rest ? remark_on_rest(rank, peak) : bar});
  }
  table.print(out);
}

void print_what_if(std::ostream& out, const Rank& rank, const Amount& memory) {
  const auto estimates = what_if(rank, memory);
  if (!estimates) return;
  Table table("ll", {});
  for (const auto& [question, answer] : in_words(*estimates)) table.add({question, answer});
  out << "\nWhat if (estimates)\n";
  table.print(out);
}

void print_advice(std::ostream& out, const Rank& rank) {
  out << '\n';
  const std::vector<Advice> remarks = remarks_on(rank);
  for (const Advice& remark : remarks) {
    print_paragraph(out, "Note: ", remark.text);
    print_policy(out, remark);
  }
  out << (remarks.empty() ? "" : "\n") << "Advice\n";
  if (const std::string cause = cause_of_peak(rank); !cause.empty()) print_paragraph(out, "  ", cause);
  for (const Advice& advice : advice_for(rank)) {
    if (advice.saving_bytes > 0) print_paragraph(out, "  - ", headline_of(advice));
    print_paragraph(out, advice.saving_bytes > 0 ? "    " : "  - ", advice.text);
    print_policy(out, advice);
  }
}

}  // namespace comet
