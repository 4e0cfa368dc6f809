// Owns the records, and finds them by id.
#pragma once

#include <array>
#include <map>
#include <stdexcept>

#include "runtime/records/record.hpp"

namespace comet {

/// A record stays at one address for life. It is looked up several times in a row, and ids are consecutive,
/// so a direct-mapped cache answers nearly every lookup.
class RecordTable {
 public:
  RecordTable() = default;
  RecordTable(const RecordTable&) = delete;
  RecordTable& operator=(const RecordTable&) = delete;

  Record& add(const View& view, ReaderId first_reader) {
    const TensorId tensor = ++last_tensor_;
    Record& record = records_.try_emplace(records_.end(), tensor, tensor, view, first_reader)->second;
    slot_of(tensor) = &record;
    return record;
  }

  void erase(const Record& record) noexcept {
    const TensorId tensor = record.id;
    if (slot_of(tensor) == &record) slot_of(tensor) = nullptr;
    records_.erase(tensor);
  }

  /// Null if there is no such tensor.
  [[nodiscard]] Record* find(TensorId tensor) const noexcept {
    if (tensor == 0) return nullptr;
    Record*& slot = slot_of(tensor);
    if (slot != nullptr && slot->id == tensor) return slot;
    const auto found = records_.find(tensor);
    if (found == records_.end()) return nullptr;
    slot = &found->second;
    return slot;
  }

  [[nodiscard]] Record& at(TensorId tensor) const {
    Record* record = find(tensor);
    if (record == nullptr) throw std::out_of_range("no such saved tensor");
    return *record;
  }

  /// Oldest first.
  [[nodiscard]] const std::map<TensorId, Record>& all() const { return records_; }

 private:
  [[nodiscard]] Record*& slot_of(TensorId tensor) const { return cache_[tensor % cache_.size()]; }

  mutable std::map<TensorId, Record> records_;
  mutable std::array<Record*, 1024> cache_{};
  TensorId last_tensor_ = 0;
};

}  // namespace comet
