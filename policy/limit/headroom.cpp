#include "policy/limit/headroom.hpp"

#include <algorithm>

namespace comet {
namespace {

// The margin is this small a part of the limit.
constexpr std::uint64_t margin_divisor = 50;
// Nothing tells how much the first step has yet to save, or what its backward will take. So it keeps plain
// tensors in only this small a part of the room, and finds exact ways to hold the rest.
constexpr std::uint64_t first_step_divisor = 3;
// A node that is being sampled holds about this many tensors beside those that it saved.
constexpr std::uint64_t tensors_at_work = 4;

std::uint64_t excess(std::uint64_t amount, std::uint64_t over) { return amount - std::min(amount, over); }

}  // namespace

std::uint64_t Headroom::target() const { return limit_ - limit_ / margin_divisor; }

std::optional<std::uint64_t> Headroom::room() const {
  return base_ ? std::optional(excess(target(), *base_)) : std::nullopt;
}

void Headroom::note_usage(const Usage& usage, const Holdings& holdings, std::uint64_t total) {
  const std::uint64_t peak = std::max(usage.peak, usage.now);
  other_ = excess(usage.now, holdings.held);
  if (base_) {
    // Room is made for a tensor only once it is there, so in forward the largest comes on top of the others.
    const std::uint64_t saved =
        at_backward_ ? at_backward_->resting : std::max(held_, excess(holdings.held, largest_tensor_));
    surge_ = std::max(surge_, excess(peak, *base_ + saved));
    if (peak > limit_) least_unfit_total_ = std::min(least_unfit_total_, total);
    note_peak(peak, *base_, holdings);
  } else {
    base_ = other_;
    // That peak is the optimizer's, unless training has yet to start.
    if (first_base_) note_peak(peak, other_, {});
    first_base_ = first_base_.value_or(other_);
  }
  held_ = holdings.held;
}

void Headroom::note_peak(std::uint64_t peak, std::uint64_t base, const Holdings& holdings) {
  const std::uint64_t least = excess(peak, holdings.spared);
  if (least <= (shortfall_ ? shortfall_->peak() : limit_)) return;
  Shortfall found{.step = steps_ + 1, .before_training = std::min({first_base_.value_or(0), base, least})};
  found.kept_between_steps = std::min(base, least) - found.before_training;
  found.saved = std::min(excess(holdings.resting, holdings.spared), excess(least, base));
  found.working = least - found.peak();
  found.enough = least + 2 * least / margin_divisor;
  shortfall_ = found;
}

void Headroom::note_tensor(std::uint64_t size) { largest_tensor_ = std::max(largest_tensor_, size); }

void Headroom::begin_backward(const Holdings& holdings) { at_backward_ = holdings; }

void Headroom::end_backward() {
  ++steps_;
  largest_total_ = std::max(largest_total_, at_backward_.value_or(Holdings{}).plain);
  base_.reset();
  at_backward_.reset();
  largest_tensor_ = expected_ = 0;
}

bool Headroom::cannot_fit(std::uint64_t total) const {
  return base_.value_or(0) + total + expected_ > limit_ || total >= least_unfit_total_;
}

std::uint64_t Headroom::allowance(std::uint64_t total) const {
  const std::uint64_t space = room().value_or(target());
  if (largest_total_ == 0) return cannot_fit(total) ? 0 : excess(space, expected_) / first_step_divisor;
  const double growth = std::max(1.0, static_cast<double>(total) / static_cast<double>(largest_total_));
  return excess(space, static_cast<std::uint64_t>(growth * static_cast<double>(surge_)));
}

std::uint64_t Headroom::estimate_usage(const Holdings& holdings) const {
  return base_ ? other_ + holdings.held : 0;
}

bool Headroom::is_near(const Holdings& holdings) const {
  return estimate_usage(holdings) + tensors_at_work * largest_tensor_ > target();
}

bool Headroom::is_reached(const Holdings& holdings) const { return estimate_usage(holdings) > target(); }

}  // namespace comet
