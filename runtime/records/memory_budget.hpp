// Under `memory_budget`: which tensor to shrink next, and how far.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "config/settings.hpp"
#include "runtime/records/record.hpp"

namespace comet {

/// Tensors are spared until the budget is passed. Then the oldest are stored exactly, and after that lossily.
class MemoryBudget {
 public:
  struct Victim {
    TensorId tensor = 0;
    bool may_lose = false;
  };

  explicit MemoryBudget(const Settings& settings);

  [[nodiscard]] bool is_set() const { return amount_.bytes > 0 || amount_.share > 0; }
  [[nodiscard]] std::uint64_t limit() const;
  /// What a share is a share of. Until this is called, the host's memory.
  void set_capacity(std::uint64_t bytes) { capacity_ = bytes; }

  void spare(const Record& record) { spared_.emplace(record.id, record.choice.place); }
  /// It was tried in an exact encoding, and its method has a lossy one.
  void keep_exact(const Record& record) { exact_.emplace(record.id, record.choice.place); }
  void forget(TensorId tensor) noexcept;

  /// Each tensor is named once for each of the two stages.
  std::optional<Victim> next(std::uint64_t held);

  /// As backward starts. Returns what to tell the user if the budget was missed.
  std::optional<std::string> review(const std::map<TensorId, Record>& records, std::uint64_t held);

  [[nodiscard]] bool has_been_passed() const { return has_been_passed_; }

 private:
  Amount amount_;
  double gradient_noise_;
  bool noise_sets_bounds_;
  bool has_been_passed_ = false;
  std::uint64_t capacity_;
  std::map<TensorId, PlaceId> spared_, exact_;
  std::set<PlaceId> lossy_;  ///< Those that went through both stages before, and so skip the first.
};

}  // namespace comet
