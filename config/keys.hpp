// The one table of the policy's keys. The parser, `policy show` and the JSON Schema all read it.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "config/settings.hpp"

namespace comet {

inline constexpr int policy_version = 1;

struct Range {
  double low = 0;
  double high = 0;
  bool includes_low = true;
};

inline constexpr Range size_range{0, 0x1p50};

/// How a key's value is written, and where in a Settings it lives.
namespace slot {
struct Version {};
struct Number {
  double* value;
  Range range;
};
struct Count {
  std::uint64_t* value;
  Range range;
};
struct Size {
  std::uint64_t* value;
};
struct SizeOrShare {
  Amount* value;
};
struct Directory {
  std::string* value;
};
struct Flag {
  bool* value;
};
struct Choice {
  std::span<const std::string_view> names;
  std::size_t current;
  std::function<void(std::size_t)> set;
};
struct OneTreatment {
  Treatment* value;
};
struct Rules {
  std::vector<Rule>* value;
};
}  // namespace slot

struct Key {
  std::string_view section;  ///< Empty at the top level.
  std::string_view name;
  std::string_view help;
  std::variant<slot::Version, slot::Number, slot::Count, slot::Size, slot::SizeOrShare, slot::Directory,
               slot::Flag, slot::Choice, slot::OneTreatment, slot::Rules>
      slot;
};

/// In the order of a policy file, with each section's keys together. The slots point into `settings`.
std::vector<Key> keys_of(Settings& settings);

struct MatchKey {
  std::string_view name, help;
  std::optional<std::string> Match::*pattern;
};
inline constexpr std::array<MatchKey, 3> match_keys{{
    {"module", "The module's path, as in named_modules().", &Match::module},
    {"op", "The autograd node without its BackwardN, such as Convolution.", &Match::op},
    {"field", "The node's saved argument, such as input.", &Match::field},
}};

/// In the order of Treatment::Kind.
inline constexpr std::array<std::string_view, 4> use_names{"exact", "uncompressed", "relative_bound",
                                                           "absolute_bound"};
constexpr bool has_bound(Treatment::Kind kind) {
  return kind == Treatment::Kind::relative_bound || kind == Treatment::Kind::absolute_bound;
}
/// No value of a tile exceeds 64 times its RMS. An absolute bound has to fit a float.
constexpr Range range_of(Treatment::Kind kind) {
  return {0, kind == Treatment::Kind::relative_bound ? 64 : 1e30, false};
}

/// Joins lambdas into one visitor.
template <class... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};
template <class... Cases>
Overloaded(Cases...) -> Overloaded<Cases...>;

}  // namespace comet
