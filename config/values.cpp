#include "config/values.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <optional>

#include "config/error.hpp"
#include "config/text.hpp"

namespace comet {
namespace {

struct Quantity {
  std::string digits;
  double number = 0;
  std::string unit;  ///< In lower case.
};

std::optional<double> to_double(std::string_view text) {
  double number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc{} || end != text.data() + text.size()) return std::nullopt;
  return number;
}

Quantity read_quantity(const Value& value, const std::string& expected) {
  std::string text = lower_case(trimmed(value.node.text));
  if (text.find(',') != std::string::npos) {
    value.refuse(expected,
                 " A comma is ambiguous: write a decimal point in place of a decimal comma, and no "
                 "thousands separator.");
  }
  std::erase(text, '_');
  if (text.starts_with('+')) text.erase(0, 1);
  const std::string digits = text.substr(0, text.find_first_not_of("0123456789.e+-"));
  const auto number = to_double(digits);
  if (!number) value.refuse(expected);
  return {digits, *number, std::string(trimmed(std::string_view(text).substr(digits.size())))};
}

bool within(double number, Range range) {
  return (range.includes_low ? number >= range.low : number > range.low) && number <= range.high;
}

}  // namespace

void Value::refuse(const std::string& expected, const std::string& hint) const {
  const std::string found = node.kind == YamlNode::Kind::scalar ? in_quotes(node.text)
                            : node.kind == YamlNode::Kind::list ? "a list"
                            : node.kind == YamlNode::Kind::map  ? "keys"
                                                                : "no value";
  throw LineError(node.line, (path.empty() ? "" : path + ": ") + "expected " + expected + ", found " + found +
                                 "." + hint);
}

std::string describe(Range range) {
  return (range.includes_low ? "from " : "above ") + format_number(range.low) +
         (range.includes_low ? " to " : " and at most ") + format_number(range.high);
}

double read_number(const Value& value, Range range) {
  const std::string expected = "a number " + describe(range);
  auto [digits, number, unit] = read_quantity(value, expected);
  if (unit == "%") {
    // Moving the point in the text rounds once, so that 0.7% is the same double as 0.007.
    number = to_double(digits + "e-2").value_or(number / 100);
  } else if (!unit.empty() && unit != "x") {
    value.refuse(expected);
  }
  if (!within(number, range)) {
    const bool meant_percent = unit.empty() && range.high == 1 && number > 1 && number <= 100;
    value.refuse(expected, meant_percent ? " For a percentage, write " + digits + "%." : "");
  }
  return number + 0.0;  // Turns -0 into 0.
}

std::uint64_t read_count(const Value& value, Range range) {
  const std::string expected = "a whole number " + describe(range);
  const auto [digits, number, unit] = read_quantity(value, expected);
  if (digits.ends_with(".000")) value.refuse(expected, " Write it with no thousands separator.");
  if (!unit.empty() || number != std::floor(number) || !within(number, range)) value.refuse(expected);
  return static_cast<std::uint64_t>(number);
}

std::uint64_t read_size(const Value& value) {
  const std::string expected = "a size from 0 to 1024TiB, in B, KiB, MiB, GiB or TiB";
  auto [digits, number, unit] = read_quantity(value, expected);
  const auto prefix = unit.empty() ? std::string_view::npos : std::string_view("kmgt").find(unit[0]);
  if (prefix != std::string_view::npos) {
    number = std::ldexp(number, 10 * (static_cast<int>(prefix) + 1));
    unit.erase(0, unit.size() > 1 && unit[1] == 'i' ? 2 : 1);
  } else if (number != std::floor(number) || digits.ends_with(".000")) {
    value.refuse(expected, " Add a unit, or write whole bytes with no thousands separator.");
  }
  const bool bytes = unit.empty() || unit == "b" || unit == "byte" || unit == "bytes";
  if (!bytes || !within(number, size_range)) value.refuse(expected);
  return static_cast<std::uint64_t>(std::llround(number));
}

Amount read_amount(const Value& value) {
  const std::string expected = "a size such as 6GiB, a share of the device such as 50%, or none";
  if (same_name(value.node.text, "none")) return {};
  const auto [digits, number, unit] = read_quantity(value, expected);
  if (unit == "%") return {.share = read_number(value, {0, 1, false})};
  // A bare 0.5 or 6 is meant as a share or as gibibytes, and never as bytes.
  if (!(number > 0) || (unit.empty() && number < 1024)) value.refuse(expected);
  return {std::max<std::uint64_t>(read_size(value), 1)};
}

bool read_flag(const Value& value) {
  constexpr std::array<std::string_view, 8> words{"false", "true", "no", "yes", "off", "on", "0", "1"};
  for (std::size_t i = 0; i < words.size(); ++i) {
    if (same_name(value.node.text, words[i])) return i % 2 == 1;
  }
  value.refuse("true or false", suggestion(value.node.text, std::span(words).first(2)));
}

std::size_t read_choice(const Value& value, std::span<const std::string_view> names) {
  for (std::size_t i = 0; i < names.size(); ++i) {
    // YAML 1.1 tools, PyYAML among them, write `off` back as `false`.
    const bool rewritten = names[i] == "off" && same_name(value.node.text, "false");
    if (rewritten || same_name(value.node.text, names[i])) return i;
  }
  value.refuse(list_of(names), value.node.text.empty() ? "" : suggestion(value.node.text, names));
}

}  // namespace comet
