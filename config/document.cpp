#include "config/document.hpp"

#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/parser.h>

#include <algorithm>
#include <map>
#include <optional>
#include <sstream>

#include "config/encoding.hpp"
#include "config/error.hpp"
#include "config/text.hpp"

namespace comet {
namespace {

constexpr std::size_t max_depth = 16;  // A rule's bound lies at depth 4.
// Nodes and their text, aliases expanded. About 20,000 rules fit, which is more than 1 MiB holds.
constexpr std::size_t max_weight = std::size_t{32} << 20;

std::size_t weight_of(const YamlNode& node) {
  std::size_t weight = sizeof(YamlNode) + node.key.size() + node.text.size();
  for (const YamlNode& child : node.children) weight += weight_of(child);
  return weight;
}

std::size_t depth_of(const YamlNode& node) {
  std::size_t depth = 0;
  for (const YamlNode& child : node.children) depth = std::max(depth, depth_of(child) + 1);
  return depth;
}

bool is_digit(char c) { return c >= '0' && c <= '9'; }

/// Works on the parser's events, since yaml-cpp's own tree expands nothing and so can check no limit.
class TreeBuilder final : public YAML::EventHandler {
 public:
  YamlNode take_root() { return std::move(root_); }

  void OnDocumentStart(const YAML::Mark& /*mark*/) override { anchors_.clear(); }
  void OnDocumentEnd() override {}
  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    add(make(YamlNode::Kind::null, mark, ""), anchor);
  }
  void OnScalar(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                const std::string& value) override {
    YamlNode node = make(YamlNode::Kind::scalar, mark, value);
    node.quoted = tag == "!";  // YAML's tag for a scalar that is not plain.
    add(std::move(node), anchor);
  }
  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    const auto found = anchors_.find(anchor);
    if (found == anchors_.end()) throw LineError(mark.line + 1, "an alias refers to what contains it.");
    check_depth(open_.size() + depth_of(found->second), mark.line + 1);
    spend(weight_of(found->second), mark.line + 1);
    add(found->second, YAML::NullAnchor);
  }
  void OnSequenceStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value /*style*/) override {
    begin(make(YamlNode::Kind::list, mark, ""), anchor);
  }
  void OnMapStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value /*style*/) override {
    begin(make(YamlNode::Kind::map, mark, ""), anchor);
  }
  void OnSequenceEnd() override { end(); }
  void OnMapEnd() override { end(); }

 private:
  struct Open {
    YamlNode node;
    YAML::anchor_t anchor;
    std::optional<YamlNode> key;
  };

  static void check_depth(std::size_t depth, int line) {
    if (depth > max_depth)
      throw LineError(line, "the policy is nested too deeply; no key lies below level 4.");
  }

  void spend(std::size_t weight, int line) {
    weight_ += weight;
    if (weight_ > max_weight) {
      throw LineError(line, "the policy is too large once its aliases are expanded; use patterns instead.");
    }
  }

  YamlNode make(YamlNode::Kind kind, const YAML::Mark& mark, const std::string& text) {
    spend(sizeof(YamlNode) + text.size(), mark.line + 1);
    return {.kind = kind, .line = mark.line + 1, .text = text};
  }

  void begin(YamlNode node, YAML::anchor_t anchor) {
    check_depth(open_.size() + 1, node.line);
    open_.push_back({std::move(node), anchor, std::nullopt});
  }

  void end() {
    Open done = std::move(open_.back());
    open_.pop_back();
    add(std::move(done.node), done.anchor);
  }

  void add(YamlNode node, YAML::anchor_t anchor) {
    if (anchor != YAML::NullAnchor) {
      spend(weight_of(node), node.line);
      anchors_[anchor] = node;
    }
    if (open_.empty()) {
      set_root(std::move(node));
      return;
    }
    Open& parent = open_.back();
    if (parent.node.kind == YamlNode::Kind::list) {
      parent.node.children.push_back(std::move(node));
    } else if (parent.key) {
      node.key = std::move(parent.key->text);
      node.line = parent.key->line;
      parent.key.reset();
      add_entry(parent.node.children, std::move(node));
    } else if (node.kind == YamlNode::Kind::scalar) {
      parent.key = std::move(node);
    } else {
      throw LineError(node.line, "expected the name of a key, as in 'method: auto'.");
    }
  }

  /// YAML reads `{bound: 0,25}` as two entries. Joined again, it gets the message about decimal commas.
  static void add_entry(std::vector<YamlNode>& entries, YamlNode node) {
    const bool after_comma = node.kind == YamlNode::Kind::null && !node.key.empty() &&
                             is_digit(node.key[0]) && !entries.empty() && entries.back().line == node.line &&
                             !entries.back().text.empty() && is_digit(entries.back().text.back());
    if (after_comma) {
      entries.back().text += "," + node.key;
    } else {
      entries.push_back(std::move(node));
    }
  }

  void set_root(YamlNode node) {
    if (node.kind == YamlNode::Kind::null) return;
    if (root_.kind != YamlNode::Kind::null) {
      throw LineError(node.line, "a second YAML document starts here; a policy is one. Remove the '---'.");
    }
    root_ = std::move(node);
  }

  YamlNode root_;
  std::vector<Open> open_;
  std::map<YAML::anchor_t, YamlNode> anchors_;
  std::size_t weight_ = 0;
};

/// yaml-cpp takes some lines that are indented with tabs as part of the value above them.
void refuse_tabs(std::string_view text) {
  if (trimmed(text).starts_with('{')) return;  // JSON, where indentation means nothing.
  for (int line = 1; !text.empty(); ++line) {
    const std::string_view row = text.substr(0, text.find('\n'));
    const auto start = row.find_first_not_of(" \t");
    if (start != std::string_view::npos && row[start] != '#' && row.find('\t') < start) {
      throw LineError(line, "this line is indented with a tab, which YAML forbids. Indent with spaces.");
    }
    text.remove_prefix(std::min(text.size(), row.size() + 1));
  }
}

/// A policy copied from Markdown may bring its fence. No line of YAML starts with a backtick.
std::string without_fences(std::string text) {
  for (auto at = text.find("```"); at != std::string::npos; at = text.find("```", at + 1)) {
    if (at == 0 || text[at - 1] == '\n') text[at] = '#';
  }
  return text;
}

std::string explain(const YAML::Exception& error) {
  const std::string message = "not valid YAML: " + printable(error.msg.substr(0, 200)) + ".";
  const auto mentions = [&](const char* word) { return error.msg.find(word) != std::string::npos; };
  if (mentions("alias") || mentions("anchor")) {
    return message + " Put a pattern that starts with * in quotes, as in \"*.attn\".";
  }
  return message + " Check the indentation, brackets and quotes, and the space after each ':'.";
}

}  // namespace

YamlNode parse_document(std::string_view bytes) {
  if (bytes.size() > max_policy_bytes)
    throw LineError(1, "the file is larger than 1 MiB, the limit for a policy.");
  const std::string text = without_fences(plain_utf8(bytes));
  refuse_tabs(text);
  TreeBuilder builder;
  try {
    std::istringstream stream(text);
    YAML::Parser parser(stream);
    // On a stray ',' yaml-cpp yields empty documents for ever.
    for (int documents = 0; parser.HandleNextDocument(builder); ++documents) {
      if (documents == 8) throw LineError(1, "not valid YAML: look for a stray ',' or '---'.");
    }
  } catch (const YAML::Exception& error) {
    throw LineError(std::max(error.mark.line + 1, 1), explain(error));
  }
  return builder.take_root();
}

}  // namespace comet
