// The page in profiler/page, with a run's JSON inside it.
#include "profiler/render/render.hpp"

namespace comet {
namespace {

// Defines page_html, page_css and page_script.
#include "profiler/page.inc"

/// Writes `text` up to `marker`, and returns what follows it.
std::string_view write_until(std::ostream& out, std::string_view text, std::string_view marker) {
  const auto at = text.find(marker);
  out << text.substr(0, at);
  return text.substr(at + marker.size());
}

}  // namespace

void render_html(std::ostream& out, const Run& run, const Rank& shown, const ViewOptions& view) {
  std::string_view rest = write_until(out, page_html, "{{style}}");
  out << page_css;
  rest = write_until(out, rest, "{{data}}");
  // With no '<' in it, no name can end the element. The script puts names in text nodes alone.
  for (const char c : render_json(run, shown, view, -1)) {
    if (c == '<') {
      out << "\\u003c";
    } else {
      out << c;
    }
  }
  rest = write_until(out, rest, "{{script}}");
  out << page_script << rest;
}

}  // namespace comet
