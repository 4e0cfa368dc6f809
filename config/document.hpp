// YAML text to a small tree with line numbers, within fixed limits.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace comet {

/// A thousand times the longest preset, and little enough to refuse or parse at once.
inline constexpr std::size_t max_policy_bytes = std::size_t{1} << 20;

struct YamlNode {
  enum class Kind : std::uint8_t { null, scalar, list, map };
  Kind kind = Kind::null;
  int line = 1;     ///< Of its key, where it has one.
  std::string key;  ///< In a map.
  std::string text;
  bool quoted = false;  ///< Of a scalar.
  std::vector<YamlNode> children;
};

/// Takes UTF-8 or UTF-16, with any line ending. Throws LineError.
YamlNode parse_document(std::string_view bytes);

}  // namespace comet
