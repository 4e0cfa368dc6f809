#include "config/describe.hpp"

#include <algorithm>

#include "config/keys.hpp"
#include "config/text.hpp"

namespace comet {
namespace {

std::string use_literal(const Treatment& use) {
  const std::string name(use_names[static_cast<std::size_t>(use.kind)]);
  return has_bound(use.kind) ? "{" + name + ": " + format_number(use.bound) + "}" : name;
}

std::string rules_literal(const std::vector<Rule>& rules) {
  std::string out;
  for (const Rule& rule : rules) {
    std::string match;
    for (const MatchKey& key : match_keys) {
      if (const auto& pattern = rule.match.*key.pattern) {
        match += (match.empty() ? "" : ", ") + std::string(key.name) + ": " + string_literal(*pattern);
      }
    }
    out += "\n  - match: {" + match + "}\n    use: " + use_literal(rule.use);
  }
  return out.empty() ? "[]" : out;
}

std::string literal(const Key& key) {
  return std::visit(Overloaded{
                        [](const slot::Version&) { return std::to_string(policy_version); },
                        [](const slot::Number& from) { return format_number(*from.value); },
                        [](const slot::Count& from) { return std::to_string(*from.value); },
                        [](const slot::Size& from) { return size_literal(*from.value); },
                        [](const slot::SizeOrShare& from) {
                          const auto [bytes, share] = *from.value;
                          if (share > 0) return format_number(share * 100) + "%";
                          return bytes > 0 ? size_literal(bytes) + (bytes < 1024 ? "B" : "")
                                           : std::string("none");
                        },
                        [](const slot::Directory& from) {
                          return from.value->empty() ? "none" : string_literal(*from.value);
                        },
                        [](const slot::Flag& from) { return std::string(*from.value ? "true" : "false"); },
                        [](const slot::Choice& from) { return std::string(from.names[from.current]); },
                        [](const slot::OneTreatment& from) { return use_literal(*from.value); },
                        [](const slot::Rules& from) { return rules_literal(*from.value); },
                    },
                    key.slot);
}

}  // namespace

std::string size_literal(std::uint64_t bytes) {
  constexpr std::array units{"", "KiB", "MiB", "GiB", "TiB"};
  std::size_t unit = 0;
  for (; bytes != 0 && bytes % 1024 == 0 && unit + 1 < units.size(); bytes /= 1024) ++unit;
  return std::to_string(bytes) + units[unit];
}

std::string to_yaml(Settings settings) {
  constexpr std::size_t comment_column = 32;
  std::string out;
  std::string_view section;
  for (const Key& key : keys_of(settings)) {
    if (key.section != section && !key.section.empty()) out.append(key.section).append(":\n");
    section = key.section;
    const std::string value = literal(key);
    const std::size_t first_line = std::min(value.find('\n'), value.size());
    std::string line =
        (section.empty() ? "" : "  ") + std::string(key.name) + ": " + value.substr(0, first_line);
    line.resize(std::max(comment_column, line.size() + 1), ' ');
    out.append(line).append("# ").append(key.help).append(value, first_line).append("\n");
  }
  return out;
}

}  // namespace comet
