// Compares what a recipe gives with the real tensor. All of it needs `Unseen`.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "interposer/torch/recipes/program.hpp"
#include "policy/recipes/recipe.hpp"
#include "policy/recipes/trust.hpp"

namespace comet::pytorch {

/// A recipe, with the exact values of its sources and of the tensor that it is to stand in for.
struct Evidence {
  const Program& program;
  const Layout& layout;
  std::vector<Object> sources;
  Object real;
  Slicing slicing = Slicing::none;
  bool is_queued = false;        ///< Whether they are on a device that works behind the host.
  bool is_rounded_alike = true;  ///< Whether the recipe should give the real tensor's very bits.

  /// The same for a slice, which `seed` picks; or all of it again, if the recipe has none.
  [[nodiscard]] Evidence excerpt(std::uint64_t seed) const;
  /// A tensor of one value on the device: whether the recipe's result differs from the real one. It does not
  /// wait.
  [[nodiscard]] Object differs(double unknown) const;
  /// These wait for a GPU, with no lock held. `has_same_bits` is only for the whole.
  [[nodiscard]] bool has_same_values(double unknown) const;
  [[nodiscard]] bool has_same_bits(double unknown) const;
  /// The value of the unknown number, which `reader` takes, that gives the real tensor's bits.
  [[nodiscard]] std::optional<double> solve(const Operator& reader) const;
  /// The relative error of the result, over that of the sources with these indices.
  [[nodiscard]] double amplification(std::span<const std::size_t> lossy, double unknown) const;
};

/// A tensor of one value: whether `result` is off by more than this share of the norm of `real`.
Object is_further_off(const Object& result, const Object& real, double share);

}  // namespace comet::pytorch
