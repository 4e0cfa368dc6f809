// When to sample gradients.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string_view>
#include <unordered_map>

#include "policy/method.hpp"
#include "policy/place.hpp"

namespace comet {

enum class Pass : std::uint8_t {
  plain,
  prelude,  ///< Only parameters' gradients are noted, to compare the next step's with.
  sample,
};

/// The bytes that each place has saved for one backward pass.
using Presence = std::map<PlaceId, std::uint64_t>;

/// Each place counts the steps that use it. So two models that take turns, or a layer that is often skipped,
/// are each sampled from their own first step on, at intervals that grow.
class Schedule {
 public:
  explicit Schedule(const Needs& needs) : needs_(needs) {}

  /// From the next sample on.
  void set_longest_interval(std::uint64_t steps) { needs_.longest_interval = steps; }

  /// Called once a backward pass.
  Pass next(const Presence& present);
  /// After `next` has given more than `plain`, if the pass turns out to read only the places in `read`. The
  /// others belong to another pass, such as that of another stage of a pipeline, and await it.
  Pass narrow(const Presence& present, const Presence& read);
  /// The sample is over. It may not have reached every place that was present.
  void sampled(const Presence& present, const std::set<PlaceId>& reached);
  /// Brings the next sample forward, though never so far that samples could take a large share of the steps.
  void hasten(const Presence& present, std::string_view cause);
  /// Whether backward pass number `pass` may be sampled out of turn. A few in a row may, and then one in a
  /// hundred.
  [[nodiscard]] bool may_interrupt(std::uint64_t pass) const;
  /// It has been. That moves no other sample.
  void interrupted(std::uint64_t pass);
  /// Whether the next step that uses this place is due for a sample.
  [[nodiscard]] bool is_next_due(PlaceId place) const;
  /// Whether enough of these bytes to be worth a sample are of places that have never had one.
  [[nodiscard]] bool has_unsampled(const Presence& present) const;
  void forget(PlaceId place) { counts_.erase(place); }
  /// Of the sample that is due.
  [[nodiscard]] std::string_view cause() const { return cause_; }

 private:
  struct Count {
    std::uint64_t uses = 0, due = 1, last = 0;
    std::uint64_t misses = 0;
    std::uint64_t absences = 0;  ///< Passes in a row that did not read it while it was due.
  };

  Pass pass_for(const Presence& present);

  Needs needs_;
  std::uint64_t interrupts_paid_at_ = 0;  ///< The pass by which those so far will have been made up for.
  std::unordered_map<PlaceId, Count> counts_;
  std::string_view cause_ = "schedule";
};

}  // namespace comet
