// The ways to save memory, and what each has been measured to cost in time.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>

namespace comet {

enum class Means : std::uint8_t { cheap_recipe, exact_coding, lossy_coding, moving, costly_recipe };
inline constexpr std::size_t means_count = static_cast<std::size_t>(Means::costly_recipe) + 1;

/// Each of the means, the one to take first at the front.
using Ranking = std::array<Means, means_count>;

enum class Phase : std::uint8_t { forward, backward };

/// A quotient of two sums, in which each step counts half as much as the next.
class Rate {
 public:
  void add(double part, double whole) {
    part_ += part;
    whole_ += whole;
  }
  /// Nothing until it has been measured.
  [[nodiscard]] std::optional<double> value() const {
    return whole_ > 0 ? std::optional(part_ / whole_) : std::nullopt;
  }
  void end_step() {
    if (whole_ <= 1) return;  // What is no longer measured keeps its last value.
    part_ /= 2;
    whole_ /= 2;
  }

 private:
  double part_ = 0, whole_ = 0;
};

class Costs {
 public:
  /// Work in this phase took so long, for a tensor on which it saved so many bytes.
  void note(Means means, Phase phase, double seconds, std::uint64_t bytes_saved);
  void end_step();

  /// Cheapest first, and an exact one before a lossy one that costs about as much. With `loses_last`, the
  /// lossy one comes last whatever it costs.
  [[nodiscard]] Ranking ranking(bool loses_last) const;

 private:
  [[nodiscard]] std::optional<double> measured(Means means) const;

  /// Seconds for each byte saved, by means and phase.
  std::array<std::array<Rate, 2>, means_count> rates_{};
};

}  // namespace comet
