#include "interposer/cuda/calls/order.hpp"

#include <algorithm>

#include "codec/format/dither.hpp"
#include "profiler/kernel_order.hpp"

namespace comet::tap {
namespace {

// The first step may try many algorithms, so one sighting proves nothing.
constexpr unsigned least_repeats = 2;
// An activation that is needed again sooner would be back before its pages were free. A call may stand for
// little work or for much, and the program's own kernels lie between calls, so either measure will do.
constexpr Distance least_gap{.calls = 6, .kernels = 16};
// One call to end the store in, one to prefetch after, and the reader.
constexpr std::uint64_t fewest_calls = 4;
// These bound the memory of a program whose shapes never repeat, or that reads one buffer for ever.
constexpr std::size_t most_plans = 1 << 16;
constexpr std::size_t most_uses = 64;

Site mix(Site site, std::uint64_t value) { return format::mix64(site + 0x9E3779B97F4A7C15 + value); }

}  // namespace

void Position::advance(const Operation& operation) {
  ++calls;
  ++since_weights;
  if (const Operand* own = operation.find('k')) {
    weights = own->address;
    since_weights = 0;
  }
  previous = site;
  site = mix(mix(mix(weights, since_weights), cuda::address_of(operation.name)),
             static_cast<Site>(operation.kind));
  for (const Operand& operand : operation.operands) {
    site = mix(mix(site, static_cast<Site>(operand.letter)), static_cast<Site>(operand.tensor.type));
    for (const std::int64_t extent : operand.tensor.shape) site = mix(site, static_cast<Site>(extent));
  }
}

Span::Span(const Position& position, const Operation& operation, const Operand& operand)
    : key(mix(position.site, static_cast<Site>(operand.letter))),
      op(operation.name),
      tensor(operand.tensor),
      start{position.calls, KernelOrder::position()} {}

Use Span::add(const Position& position, const Operation& operation, const Operand& operand) {
  const bool backward = operation.kind == Kind::backward;
  const bool same_values = operand.tensor.size == tensor.size && operand.tensor.type == tensor.type;
  const Use use{backward ? position.site : 0, operation.name, operand.letter,
                backward && same_values ? operand.role : Role::delicate};
  if (uses.empty()) {
    // Wraps to a long one if backward has a thread of its own.
    gap = {position.calls - start.calls, KernelOrder::position() - start.kernels};
    before_use = backward ? position.previous : position.site;
  }
  if (uses.size() < most_uses) uses.push_back(use);
  return use;
}

bool Plan::is_long_lived() const {
  return gap.calls >= least_gap.calls || (gap.calls >= fewest_calls && gap.kernels >= least_gap.kernels);
}

bool Plan::expects(const Use& use) const {
  return std::find(readers.begin(), readers.end(), use) != readers.end();
}

void Order::learn(const Span& span, bool used_on) {
  if (span.uses.empty() && !used_on) return;  // As in validation.
  if (plans_.size() >= most_plans && !plans_.contains(span.key)) return;
  Plan& plan = plans_[span.key];
  for (const Use& use : span.uses) {
    if (!plan.expects(use) && plan.readers.size() < most_uses) plan.readers.push_back(use);
  }
  plan.left_alone |= used_on || span.uses.size() == most_uses || plan.readers.size() == most_uses;
  if (std::none_of(span.uses.begin(), span.uses.end(), [](const Use& use) { return use.site != 0; })) return;
  plan.repeats = span.uses == plan.uses ? std::min(plan.repeats + 1, least_repeats) : 1;
  plan.uses = span.uses;
  // CUPTI may have counted kernels that the hooks, which take over from it, cannot.
  plan.gap = {span.gap.calls, std::max(plan.gap.kernels, span.gap.kernels)};
  plan.prefetch_after = span.before_use;
}

Plan* Order::plan(const Span& span) {
  const auto found = plans_.find(span.key);
  return found != plans_.end() && found->second.repeats >= least_repeats ? &found->second : nullptr;
}

}  // namespace comet::tap
