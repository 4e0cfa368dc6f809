// What to tell the user of a `memory_budget` or a `memory_limit` that cannot be met.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "config/settings.hpp"
#include "policy/limit/headroom.hpp"
#include "runtime/records/record.hpp"

namespace comet {

/// `records` take `held` bytes as backward starts, which is more than `budget`.
std::string describe_missed_budget(const Settings& settings, std::uint64_t budget,
                                   const std::map<TensorId, Record>& records, std::uint64_t held);

/// `can_move` says whether stored bytes had anywhere to go.
std::string describe_missed_limit(const Settings& settings, std::uint64_t limit, const Shortfall& shortfall,
                                  bool can_move);

}  // namespace comet
