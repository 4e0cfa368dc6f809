#include "runtime/records/candidates.hpp"

#include <algorithm>

namespace comet {

void Candidates::forget(TensorId tensor) noexcept {
  spared_.erase(tensor);
  exact_.erase(tensor);
  stored_.erase(tensor);
  unshrunk_.erase(tensor);
}

std::optional<Victim> Candidates::oldest_for(Means means, bool may_lose) {
  if (means == Means::moving) {
    if (!stored_.empty()) return Victim{*stored_.begin(), means};
    if (!unshrunk_.empty()) return Victim{*unshrunk_.begin(), means};
  }
  if (!spared_.empty()) {
    const auto [tensor, place] = *spared_.begin();
    const bool skips_exact = means == Means::exact_coding && may_lose && lossy_.contains(place);
    return Victim{tensor, skips_exact ? Means::lossy_coding : means};
  }
  if (means != Means::lossy_coding || exact_.empty()) return std::nullopt;
  lossy_.insert(exact_.begin()->second);
  return Victim{exact_.begin()->first, means};
}

std::optional<Victim> Candidates::next(std::span<const Means> means) {
  const bool may_lose = std::ranges::count(means, Means::lossy_coding) > 0;
  for (const Means each : means) {
    const auto victim = oldest_for(each, may_lose);
    if (!victim) continue;
    forget(victim->tensor);
    return victim;
  }
  return std::nullopt;
}

}  // namespace comet
