#include "runtime/records/misses.hpp"

#include <cmath>

#include "profiler/units.hpp"

namespace comet {
namespace {

// No bound, however loose, stores a value in fewer.
constexpr double fewest_bits = 1.5, fewest_fixed_rate_bits = 2.5;

/// As a policy takes it, rounded up.
std::string mebibytes(std::uint64_t bytes) {
  constexpr std::uint64_t mebibyte = 1 << 20;
  return std::to_string((bytes + mebibyte - 1) / mebibyte) + "MiB";
}

}  // namespace

std::string describe_missed_budget(const Settings& settings, std::uint64_t budget,
                                   const std::map<TensorId, Record>& records, std::uint64_t held) {
  double lossy_values = 0;
  double lossy_bits = 0;
  double least_bits = 0;
  for (const auto& [id, record] : records) {
    if (record.stored() == nullptr || !record.choice.probe) continue;
    const double values = static_cast<double>(record.size) / static_cast<double>(size_of(record.type));
    lossy_values += values;
    least_bits += values * (record.choice.spec.width != 0 ? fewest_fixed_rate_bits : fewest_bits);
    lossy_bits += 8 * static_cast<double>(record.held());
  }
  const std::uint64_t enough = held + held / 10;  // Bounds move with each sample.
  std::string advice = "saved tensors do not fit in a memory_budget of " + format_bytes(budget) +
                       ": they need " + mebibytes(enough);
  if (settings.method != Method::automatic) return advice;
  advice += " at a gradient_noise of " + format_brief(settings.gradient_noise);
  // Four times the noise saves about a bit a value.
  const double excess_bits = 8 * static_cast<double>(held - budget);
  const double noise = settings.gradient_noise * std::pow(4, excess_bits / lossy_values);
  if (lossy_bits - excess_bits < least_bits || !(noise <= 1)) {
    return advice + ", and no gradient_noise would do";
  }
  return advice + "; a gradient_noise of about " + format_brief(noise) + " may do";
}

std::string describe_missed_limit(const Settings& settings, std::uint64_t limit, const Shortfall& shortfall,
                                  bool can_move) {
  std::string message =
      "the job does not fit in a memory_limit of " + format_bytes(limit) + ". Step " +
      std::to_string(shortfall.step) + " took " + format_bytes(shortfall.peak()) + ": " +
      format_bytes(shortfall.before_training) + " from before training (weights, data, libraries), " +
      format_bytes(shortfall.kept_between_steps) + " kept between steps (the optimizer's state), " +
      format_bytes(shortfall.saved) + " of stored tensors, and " + format_bytes(shortfall.working) +
      " of gradients and tensors at work. The least limit that would do is " + mebibytes(shortfall.enough);
  const bool would_moving_do = !can_move && shortfall.peak() - shortfall.saved < limit;
  if (!would_moving_do) return message;
  return message +
         (settings.offload == Offload::none ? "; or set `offload: auto`" : "; or set an offload_dir");
}

}  // namespace comet
