// The hazards that only a tensor's values show. A tap measures each place's first tensor for them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "policy/graph/hazards.hpp"
#include "policy/graph/readers.hpp"

namespace comet {

struct Measurement {
  enum class Kind : std::uint8_t {
    root_mean_square,
    mean,
    median,
    least,
    most,
    /// The RMS about the means of its rows, or about those of its columns if that is less.
    variation,
    /// The median magnitude of some of the values that are not zero.
    typical,
  };

  Kind kind;
  std::size_t field;  ///< Its index among the node's.
};

/// Gives one figure for each measurement, or none if a tensor cannot be measured.
using Measure = std::function<std::vector<double>(std::span<const Measurement>)>;

/// What the values of one saved tensor call for.
struct ValueFinding {
  std::optional<Role> stricter_role;
  Safeguard safeguard = Safeguard::none;
  /// Whether it is a constant that scales the node's other input by orders of magnitude, as the weights of a
  /// relative error do. That is a hazard like a pole.
  bool is_spread_constant = false;
};

/// Of `fields[index]`, whose role would be `role`.
ValueFinding check_values(const Node& node, Role role, std::span<const SavedField> fields, std::size_t index,
                          const Measure& measure);

}  // namespace comet
