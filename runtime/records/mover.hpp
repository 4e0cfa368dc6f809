// Moves records' stored copies to the next tier beside the forward pass, and fetches them ahead of backward.
#pragma once

#include <cstdint>
#include <deque>
#include <utility>
#include <vector>

#include "runtime/records/ledger.hpp"
#include "runtime/records/record_table.hpp"
#include "runtime/tiers/tiers.hpp"

namespace comet {

/// It keeps the ledger right, so no `Ledger::Change` may be open. Only `bring_back` throws: after any other
/// failure, a copy stays where it is.
class Mover {
 public:
  Mover(const RecordTable& records, Ledger& ledger, Tiers& tiers, DeviceLookup devices)
      : records_(records), ledger_(ledger), tiers_(tiers), devices_(std::move(devices)) {}

  /// Starts to move its stored copy. If too much is under way, the oldest transfers are waited for.
  void send(Record& record);
  /// Frees the copies that have arrived. Returns the bytes of those that are still leaving.
  std::size_t settle();
  /// Makes its stored copy whole, if that has moved.
  void bring_back(Record& record);
  /// It has been restored. Its copy is freed again, and those that backward will need next are fetched.
  void note_restored(Record& record);
  /// For an allocation that has failed: frees every stored copy that can move, but that of `spared`. Returns
  /// whether there was any.
  bool give_back(TensorId spared = 0);

  void begin_backward();
  void end_backward();

 private:
  /// How many bytes may be under way at once.
  [[nodiscard]] std::size_t window() const;
  [[nodiscard]] Record* in_stage(TensorId tensor, Move::Stage stage) const;
  std::size_t bytes_in(std::deque<TensorId>& tensors, Move::Stage stage) const;
  void vacate(Record& record);
  void plan_order();
  void read_ahead(const Buffer& home);

  const RecordTable& records_;
  Ledger& ledger_;
  Tiers& tiers_;
  DeviceLookup devices_;
  std::deque<TensorId> leaving_, returning_;  ///< Oldest first. Some may have gone on since.
  std::deque<TensorId> expected_;             ///< In the order in which this backward pass should need them.
  std::vector<PlaceId> order_, last_order_;   ///< The places of the moved copies that a pass has restored.
  bool is_in_backward_ = false;
};

}  // namespace comet
