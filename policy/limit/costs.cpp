#include "policy/limit/costs.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace comet {
namespace {

constexpr Ranking all_means{Means::cheap_recipe, Means::exact_coding, Means::lossy_coding, Means::moving,
                            Means::costly_recipe};
// What each is taken to cost, beside the others, until it has been measured. In the order of `Means`.
constexpr std::array<double, means_count> usual_costs{1, 4, 2, 4, 10};
// A lossy means is taken before an exact one only if that costs this many times as much.
constexpr double price_of_loss = 1.5;

std::size_t index_of(Means means) { return static_cast<std::size_t>(means); }

}  // namespace

void Costs::note(Means means, Phase phase, double seconds, std::uint64_t bytes_saved) {
  rates_[index_of(means)][static_cast<std::size_t>(phase)].add(seconds, static_cast<double>(bytes_saved));
}

void Costs::end_step() {
  for (auto& phases : rates_) std::ranges::for_each(phases, &Rate::end_step);
}

std::optional<double> Costs::measured(Means means) const {
  const auto& [forward, backward] = rates_[index_of(means)];
  const auto giving_back = backward.value();
  return giving_back ? std::optional(*giving_back + forward.value().value_or(0)) : std::nullopt;
}

Ranking Costs::ranking(bool loses_last) const {
  Rate machine;  // The usual costs' unit, in seconds a byte.
  for (const Means means : all_means) {
    if (const auto cost = measured(means)) machine.add(*cost, usual_costs[index_of(means)]);
  }
  std::array<double, means_count> costs{};
  for (const Means means : all_means) {
    costs[index_of(means)] =
        measured(means).value_or(machine.value().value_or(1) * usual_costs[index_of(means)]);
  }
  double& lossy = costs[index_of(Means::lossy_coding)];
  lossy = loses_last ? INFINITY : lossy * price_of_loss;
  Ranking ranked = all_means;
  std::ranges::sort(ranked, {}, [&](Means means) { return std::pair(costs[index_of(means)], means); });
  return ranked;
}

}  // namespace comet
