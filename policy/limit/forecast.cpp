#include "policy/limit/forecast.hpp"

#include <algorithm>

namespace comet {

void Forecast::note_saved(const Holdings& holdings) {
  current_.resize(holdings.tensors, holdings.plain);
  current_.back() = total_ = holdings.plain;
  const std::uint64_t then = holdings.tensors <= last_.size() ? last_[holdings.tensors - 1] : 0;
  if (then == 0) return;
  const double scale = static_cast<double>(holdings.plain) / static_cast<double>(then);
  total_ = std::max(total_, static_cast<std::uint64_t>(scale * static_cast<double>(last_.back())));
}

void Forecast::begin_backward(const Holdings& holdings) {
  total_ = holdings.plain;
  if (!current_.empty()) last_.swap(current_);
  current_.clear();
}

}  // namespace comet
