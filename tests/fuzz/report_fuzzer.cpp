// Any bytes are refused as a report, or can be shown in every view with their names still text.
#include <algorithm>
#include <iterator>
#include <nlohmann/json.hpp>
#include <sstream>

#include "config/load.hpp"
#include "config/text.hpp"
#include "profiler/advice/advice.hpp"
#include "profiler/reading/rank_reader.hpp"
#include "profiler/render/render.hpp"
#include "tests/fuzz/check.hpp"

namespace comet::test {
namespace {

template <class Render>
std::string rendered(const Render& render) {
  std::ostringstream out;
  render(out);
  return out.str();
}

bool is_printable(std::string text) {
  std::erase(text, '\n');
  return printable(text) == text;
}

std::ptrdiff_t tags_in_page(const Run& run) {
  return std::ranges::count(rendered([&](auto& out) { render_html(out, run, run.worst(), {}); }), '<');
}

/// As `--follow` does: the first half while its writer runs, then the rest.
Rank read_in_two_parts(const std::string& bytes) {
  std::istringstream whole(bytes), half(bytes.substr(0, bytes.size() / 2));
  RankReader reader("fuzz.jsonl", whole);
  reader.read(half, true);
  reader.read(whole, false);
  return reader.rank();
}

void check_views(const Run& run) {
  const Rank& rank = run.worst();
  check(is_printable(rendered([&](auto& out) {
          render_text(out, run, rank, {.top = 3, .width = 100});
          render_comparison(out, run, Run{{Rank{}}}, 3);
          render_csv(out, run);
          out << progress_line(run);
        })),
        "nothing controls the terminal");
  check(nlohmann::json::accept(render_json(run, rank, {}, -1)), "the summary is JSON");
  check(nlohmann::json::accept(rendered([&](auto& out) { render_trace(out, run); })), "the trace is JSON");
  static const std::ptrdiff_t tags = tags_in_page(Run{{Rank{}}});
  check(tags_in_page(run) == tags, "no name opens a tag");
  std::vector<Advice> advices = advice_for(rank);
  std::ranges::copy(remarks_on(rank), std::back_inserter(advices));
  for (const Advice& advice : advices) {
    if (!advice.policy.empty()) parse_settings(advice.policy, "advice.yaml");  // Throws unless it is valid.
  }
}

}  // namespace
}  // namespace comet::test

int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace comet;
  Run run;
  try {
    run.ranks.push_back(test::read_in_two_parts({reinterpret_cast<const char*>(data), size}));
  } catch (const ReportError& error) {
    test::check(printable(error.what()) == error.what(), "a message is printable");
    return 0;
  }
  test::check_views(run);
  return 0;
}
