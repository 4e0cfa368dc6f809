// Counts bytes and time, and turns them into the report's events.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "policy/limit/holdings.hpp"
#include "policy/policy.hpp"
#include "profiler/events.hpp"
#include "runtime/records/record.hpp"
#include "runtime/stopwatch.hpp"

namespace comet {

class Ledger {
 public:
  /// Keeps the counts right while a record changes, however the change ends.
  class Change {
   public:
    Change(Ledger& ledger, const Record& record) : ledger_(ledger), record_(record) {
      ledger_.take_out(record_);
    }
    ~Change() { ledger_.put_in(record_); }
    Change(const Change&) = delete;
    Change& operator=(const Change&) = delete;

   private:
    Ledger& ledger_;
    const Record& record_;
  };

  void take_out(const Record& record) noexcept { count(record, ~std::uint64_t{0}); }
  void put_in(const Record& record) noexcept { count(record, 1); }
  void note(Moment::Kind kind, const Record& record, double duration = 0) noexcept;
  void add_encoding(double seconds) { totals_.encode_seconds += seconds; }
  void add_recomputing(double seconds) { totals_.recompute_seconds += seconds; }
  void add_sampling(double seconds) { totals_.sampling_seconds += seconds; }
  /// The most that the program has held on its device so far.
  void note_device_peak(std::uint64_t bytes) { device_peak_ = std::max(device_peak_.value_or(0), bytes); }

  void begin_step(bool detailed);
  [[nodiscard]] bool detailed() const { return detailed_; }
  /// Counts a step.
  StepEvent begin_backward();
  /// In a detailed step: adds a record that is alive as backward starts.
  void describe(const Record& record, const Policy& policy);
  /// In a detailed step: adds launches whose times count from now.
  void describe(KernelLog kernels);
  DetailEvent take_detail();

  /// What all saved storages take now.
  [[nodiscard]] std::uint64_t held() const { return held_; }
  /// Of those: the values that have been decoded or computed again.
  [[nodiscard]] std::uint64_t restored() const { return restored_; }
  /// The bytes of stored copies that are in the next tier alone.
  [[nodiscard]] std::uint64_t moved() const { return moved_; }
  /// All but the number of tensors.
  [[nodiscard]] Holdings holdings() const;
  [[nodiscard]] const StepEvent& last_step() const { return last_step_; }
  [[nodiscard]] const ExitEvent& totals() const { return totals_; }
  /// In a forked child, whose report starts afresh.
  void restart_totals() { totals_ = {}; }

 private:
  void count(const Record& record, std::uint64_t sign) noexcept;
  void add_moment(Moment moment) noexcept;
  void describe_in_use(const Record& record, const Policy& policy);

  std::uint64_t plain_ = 0, held_ = 0;    ///< Over all records.
  std::uint64_t saved_ = 0, stored_ = 0;  ///< Over those that only backward needs.
  std::uint64_t estimated_ = 0, recomputed_ = 0, moved_ = 0, restored_ = 0;
  bool estimating_ = false;
  BytesByReason uncompressed_{};
  std::optional<std::uint64_t> device_peak_;
  ExitEvent totals_;
  StepEvent last_step_;

  bool detailed_ = false;
  Stopwatch step_clock_;
  std::map<PlaceId, PlaceEvent> places_;
  std::optional<PlaceEvent> largest_in_use_;
  std::vector<Moment> timeline_;
  std::optional<KernelLog> kernels_;
};

}  // namespace comet
