// From a policy's tree to Settings.
#include <algorithm>

#include "config/document.hpp"
#include "config/error.hpp"
#include "config/keys.hpp"
#include "config/load.hpp"
#include "config/text.hpp"
#include "config/values.hpp"

namespace comet {
namespace {

using Names = std::span<const std::string_view>;
using Hint = std::function<std::string(const std::string& unknown_key)>;

std::string missing_space_hint(const std::string& text) {
  return text.find_first_of(":=") == std::string::npos ? "" : " Write a colon and a space after each key.";
}

/// One entry for each of `names`, absent where the map lacks it. Refuses unknown and repeated keys.
std::vector<std::optional<Value>> entries(const Value& map, Names names, const Hint& hint = nullptr) {
  if (map.node.kind != YamlNode::Kind::map && map.node.kind != YamlNode::Kind::null) {
    map.refuse("keys (" + list_of(names) + ")", missing_space_hint(map.node.text));
  }
  const std::string where = map.path.empty() ? "" : " in " + map.path;
  std::vector<std::optional<Value>> found(names.size());
  for (const YamlNode& child : map.node.children) {
    const auto name = std::ranges::find_if(names, [&](auto known) { return same_name(child.key, known); });
    if (name == names.end()) {
      std::string advice = hint ? hint(child.key) : "";
      if (advice.empty()) advice = missing_space_hint(child.key);
      if (advice.empty()) advice = suggestion(child.key, names);
      throw LineError(child.line, "unknown key " + in_quotes(child.key) + where + "." + advice +
                                      " Allowed here: " + list_of(names) + ".");
    }
    auto& entry = found[static_cast<std::size_t>(name - names.begin())];
    if (entry) {
      throw LineError(child.line, "duplicate key " + in_quotes(*name) + where + ", first set on line " +
                                      std::to_string(entry->node.line) + ". Keep one of the two.");
    }
    entry.emplace(Value{child, (map.path.empty() ? "" : map.path + ".") + std::string(*name)});
  }
  return found;
}

Treatment read_treatment(const Value& value) {
  const std::string expected = "exact, uncompressed, {relative_bound: X} or {absolute_bound: X}";
  if (value.node.kind != YamlNode::Kind::map) {
    for (const auto kind : {Treatment::Kind::exact, Treatment::Kind::uncompressed}) {
      if (same_name(value.node.text, use_names[static_cast<std::size_t>(kind)])) return {kind, 0};
    }
    value.refuse(expected, suggestion(value.node.text, Names(use_names).first(2)));
  }
  const auto bounds = entries(value, Names(use_names).last(2));
  if (bounds[0].has_value() == bounds[1].has_value()) value.refuse(expected, " Give exactly one bound.");
  const auto kind = bounds[0] ? Treatment::Kind::relative_bound : Treatment::Kind::absolute_bound;
  return {kind, read_number(bounds[0] ? *bounds[0] : *bounds[1], range_of(kind))};
}

/// PyTorch prints `ConvolutionBackward0`; reports and rules call it `Convolution`.
std::string without_backward(std::string op) {
  constexpr std::string_view suffix = "Backward";
  while (true) {
    const std::string_view stem = std::string_view(op).substr(0, op.find_last_not_of("0123456789") + 1);
    if (stem.size() <= suffix.size() || !stem.ends_with(suffix) || stem.size() == op.size()) return op;
    op.resize(stem.size() - suffix.size());
  }
}

/// `if_several` is the hint for a list.
std::string read_text(const Value& value, const std::string& expected, const std::string& if_several) {
  const std::string_view text = trimmed(value.node.text);
  if (value.node.kind != YamlNode::Kind::scalar) value.refuse(expected, if_several);
  const bool curly = text.starts_with("\u201c") || text.starts_with("\u2018") || text.starts_with("\u201e");
  if (curly && !value.node.quoted) value.refuse(expected, " Replace the curly quotes with straight ones.");
  if (printable(text) != text) value.refuse(expected, " It is not plain UTF-8 text; save the file as UTF-8.");
  return std::string(text);
}

std::string read_pattern(const Value& value) {
  return read_text(value, "one pattern, such as \"head.*\"", " Write one rule for each pattern.");
}

std::string read_directory(const Value& value) {
  const std::string text = read_text(value, "a directory's path, or none", "");
  return !value.node.quoted && same_name(text, "none") ? "" : text;
}

Match read_match(const Value& value) {
  std::vector<std::string_view> names;
  for (const MatchKey& key : match_keys) names.push_back(key.name);
  if (value.node.kind == YamlNode::Kind::null) {
    value.refuse("keys (" + list_of(names) + ")", " Indent them below it, or write {} to match everything.");
  }
  const auto found = entries(value, names);
  Match match;
  for (std::size_t i = 0; i < found.size(); ++i) {
    if (found[i]) match.*match_keys[i].pattern = read_pattern(*found[i]);
  }
  if (match.op) match.op = without_backward(*match.op);
  return match;
}

std::vector<Rule> read_rules(const Value& value) {
  if (value.node.kind != YamlNode::Kind::list && value.node.kind != YamlNode::Kind::null) {
    value.refuse("a list", " Start each rule with '- match:'.");
  }
  constexpr std::array<std::string_view, 2> names{"match", "use"};
  std::vector<Rule> rules;
  for (const YamlNode& node : value.node.children) {
    const Value rule{node, value.path + "[" + std::to_string(rules.size() + 1) + "]"};
    const auto found = entries(rule, names);
    if (!found[0] || !found[1]) {
      throw LineError(node.line, rule.path + ": '" + (found[0] ? "use" : "match") +
                                     "' is missing. A rule has both, as in "
                                     "'- {match: {op: Convolution}, use: exact}'.");
    }
    rules.push_back({read_match(*found[0]), read_treatment(*found[1])});
  }
  return rules;
}

void check_version(const Value& value) {
  try {
    read_count(value, {policy_version, policy_version});
  } catch (const LineError&) {
    value.refuse(std::to_string(policy_version), " A later version needs a newer libcomet.");
  }
}

void assign(const Key& key, const Value& value) {
  std::visit(Overloaded{
                 [&](const slot::Version&) { check_version(value); },
                 [&](const slot::Number& to) { *to.value = read_number(value, to.range); },
                 [&](const slot::Count& to) { *to.value = read_count(value, to.range); },
                 [&](const slot::Size& to) { *to.value = read_size(value); },
                 [&](const slot::SizeOrShare& to) { *to.value = read_amount(value); },
                 [&](const slot::Directory& to) { *to.value = read_directory(value); },
                 [&](const slot::Flag& to) { *to.value = read_flag(value); },
                 [&](const slot::Choice& to) { to.set(read_choice(value, to.names)); },
                 [&](const slot::OneTreatment& to) { *to.value = read_treatment(value); },
                 [&](const slot::Rules& to) { *to.value = read_rules(value); },
             },
             key.slot);
}

std::string where_it_belongs(const std::vector<Key>& keys, const std::string& name) {
  std::vector<std::string_view> sections;
  for (const Key& key : keys) {
    if (!same_name(key.name, name)) continue;
    if (key.section.empty()) return " It belongs at the top level, with no indentation.";
    sections.push_back(key.section);
  }
  return sections.empty() ? "" : " It belongs under " + list_of(sections) + ", indented.";
}

void read_section(const Value& map, std::string_view section, const std::vector<Key>& keys) {
  std::vector<std::string_view> names;
  std::vector<const Key*> meanings;  // Null for a section.
  for (const Key& key : keys) {
    if (key.section == section) {
      names.push_back(key.name);
      meanings.push_back(&key);
    } else if (section.empty() && names.back() != key.section) {
      names.push_back(key.section);
      meanings.push_back(nullptr);
    }
  }
  const auto found =
      entries(map, names, [&](const std::string& name) { return where_it_belongs(keys, name); });
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (!found[i]) continue;
    if (meanings[i] != nullptr) {
      assign(*meanings[i], *found[i]);
    } else {
      read_section(*found[i], names[i], keys);
    }
  }
}

}  // namespace

Amount parse_amount(std::string_view text, const std::string& source) {
  try {
    YamlNode node;
    node.kind = YamlNode::Kind::scalar;
    node.text = trimmed(text);
    return read_amount({node, source});
  } catch (const LineError& error) {
    throw PolicyError(error.what());
  }
}

Settings parse_settings(std::string_view text, const std::string& source) {
  try {
    const YamlNode root = parse_document(text);
    if (root.kind == YamlNode::Kind::null) {
      throw LineError(1, "the policy is empty. 'cometctl policy init' writes one to start from.");
    }
    // First, because a newer file's unknown keys are only a symptom.
    for (const YamlNode& child : root.children) {
      if (same_name(child.key, "version")) check_version({child, "version"});
    }
    Settings settings;
    settings.source = source;
    read_section({root, ""}, "", keys_of(settings));
    return settings;
  } catch (const LineError& error) {
    throw PolicyError(printable(source) + ":" + std::to_string(error.line()) + ": " + error.what());
  }
}

}  // namespace comet
