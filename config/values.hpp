// Reads one value of a policy in any unambiguous spelling. Each function throws LineError.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "config/document.hpp"
#include "config/keys.hpp"

namespace comet {

/// A node, and the name that messages give it, such as `rules[2].use`.
struct Value {
  const YamlNode& node;
  std::string path;

  /// "path: expected <expected>, found <the value>.<hint>"
  [[noreturn]] void refuse(const std::string& expected, const std::string& hint = "") const;
};

/// "above 0 and at most 1".
std::string describe(Range range);

double read_number(const Value& value, Range range);
std::uint64_t read_count(const Value& value, Range range);
/// kB and KiB alike are 1,024 bytes, and so on up.
std::uint64_t read_size(const Value& value);
/// A size, a percentage, or `none`.
Amount read_amount(const Value& value);
bool read_flag(const Value& value);
std::size_t read_choice(const Value& value, std::span<const std::string_view> names);

}  // namespace comet
