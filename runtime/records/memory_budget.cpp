#include "runtime/records/memory_budget.hpp"

#include <unistd.h>

#include <cmath>

#include "profiler/units.hpp"

namespace comet {
namespace {

// No bound, however loose, stores a value in fewer.
constexpr double fewest_bits = 1.5, fewest_fixed_rate_bits = 2.5;

}  // namespace

MemoryBudget::MemoryBudget(const Settings& settings)
    : amount_(settings.method == Method::observe ? Amount{} : settings.memory_budget),
      gradient_noise_(settings.gradient_noise),
      noise_sets_bounds_(settings.method == Method::automatic),
      capacity_(static_cast<std::uint64_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE))) {}

std::uint64_t MemoryBudget::limit() const {
  return amount_.bytes + static_cast<std::uint64_t>(amount_.share * static_cast<double>(capacity_));
}

void MemoryBudget::forget(TensorId tensor) noexcept {
  spared_.erase(tensor);
  exact_.erase(tensor);
}

std::optional<MemoryBudget::Victim> MemoryBudget::next(std::uint64_t held) {
  if (held <= limit()) return std::nullopt;
  has_been_passed_ = true;
  if (!spared_.empty()) {
    const auto oldest = spared_.extract(spared_.begin());
    return Victim{oldest.key(), lossy_.contains(oldest.mapped())};
  }
  if (exact_.empty()) return std::nullopt;
  lossy_.insert(exact_.begin()->second);
  return Victim{exact_.extract(exact_.begin()).key(), true};
}

std::optional<std::string> MemoryBudget::review(const std::map<TensorId, Record>& records,
                                                std::uint64_t held) {
  double room = static_cast<double>(limit()) - static_cast<double>(held);
  double lossy_values = 0;
  double lossy_bits = 0;
  double least_bits = 0;
  for (const auto& [id, record] : records) {
    if (record.reason() == Reason::within_budget) room += static_cast<double>(record.size);
    if (record.stored() == nullptr || !record.choice.probe) continue;
    const double values = static_cast<double>(record.size) / static_cast<double>(size_of(record.type));
    lossy_values += values;
    least_bits += values * (record.choice.spec.width != 0 ? fewest_fixed_rate_bits : fewest_bits);
    lossy_bits += 8 * static_cast<double>(record.held());
  }
  if (room > static_cast<double>(limit()) / 4) lossy_.clear();  // The job has shrunk.
  if (held <= limit()) return std::nullopt;

  constexpr std::uint64_t mebibyte = 1 << 20;
  const std::uint64_t enough = held + held / 10;  // Bounds move with each sample.
  std::string advice = "saved tensors do not fit in a memory_budget of " + format_bytes(limit()) +
                       ": they need " + std::to_string((enough + mebibyte - 1) / mebibyte) + "MiB";
  if (!noise_sets_bounds_) return advice;
  advice += " at a gradient_noise of " + format_brief(gradient_noise_);
  // Four times the noise saves about a bit a value.
  const double excess_bits = 8 * static_cast<double>(held - limit());
  const double noise = gradient_noise_ * std::pow(4, excess_bits / lossy_values);
  if (lossy_bits - excess_bits < least_bits || !(noise <= 1)) {
    return advice + ", and no gradient_noise would do";
  }
  return advice + "; a gradient_noise of about " + format_brief(noise) + " may do";
}

}  // namespace comet
