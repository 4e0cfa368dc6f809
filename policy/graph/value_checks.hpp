// The hazards that only a tensor's values show. A tap measures each place's first tensor for them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "policy/graph/readers.hpp"

namespace comet {

struct Measurement {
  enum class Kind : std::uint8_t { root_mean_square, median, least, most };

  Kind kind;
  std::size_t field;  ///< Its index among the node's.
};

/// Gives one figure for each measurement, or none if a tensor cannot be measured.
using Measure = std::function<std::vector<double>(std::span<const Measurement>)>;

/// The stricter role that the values of `fields[index]` call for, if they do.
std::optional<Role> role_from_values(const Node& node, Role role, std::span<const SavedField> fields,
                                     std::size_t index, const Measure& measure);

}  // namespace comet
