// Under `memory_limit` or `memory_budget`: which tensor to shrink next.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <span>

#include "policy/limit/costs.hpp"
#include "runtime/records/record.hpp"

namespace comet {

struct Victim {
  TensorId tensor = 0;
  Means means = Means::exact_coding;
};

/// The oldest go first, since backward needs them last.
class Candidates {
 public:
  /// It is as it was, because there is room.
  void spare(const Record& record) { spared_.emplace(record.id, record.choice.place); }
  /// It was tried in an exact encoding, and its method has a lossy one.
  void keep_exact(const Record& record) { exact_.emplace(record.id, record.choice.place); }
  /// It has been stored, or could not be, and has not moved.
  void add_movable(const Record& record) {
    (record.stored() != nullptr ? stored_ : unshrunk_).insert(record.id);
  }
  void forget(TensorId tensor) noexcept;

  /// For the first of `means` that has any. The tensor is no candidate until it is added again.
  std::optional<Victim> next(std::span<const Means> means);
  /// The job has shrunk, so exact encodings may do again.
  void retry_exact() { lossy_.clear(); }

 private:
  std::optional<Victim> oldest_for(Means means, bool may_lose);

  std::map<TensorId, PlaceId> spared_, exact_;
  std::set<TensorId> stored_, unshrunk_;
  std::set<PlaceId> lossy_;  ///< Those for which an exact encoding was not enough, and so is skipped.
};

}  // namespace comet
