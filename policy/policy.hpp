// Picks the cheapest encoding that satisfies every reader of a tensor.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "config/settings.hpp"
#include "policy/drift.hpp"
#include "policy/method.hpp"
#include "policy/place.hpp"

namespace comet {

/// Who decided.
enum class Ground : std::uint8_t { method, reader, unknown_reader, weight, rule };

struct Choice : Proposal {
  Ground ground = Ground::reader;
  PlaceId place = nowhere;  ///< The one that answers for the tensor.
  bool leave_alone = false;
  /// Whether it had better stay as it is: only the device would know its size, and the host must not wait.
  bool would_wait = false;
};

/// What else is known of a tensor.
struct Traits {
  bool is_queued = false;  ///< Whether its device runs behind the host, as a GPU does.
  bool is_boolean = false;
  std::span<const std::int64_t> shape;
};

class Policy {
 public:
  explicit Policy(const Settings& settings);

  PlaceId add(Place place);
  [[nodiscard]] const Place& place(PlaceId id) const { return places_.at(id).place; }
  [[nodiscard]] Choice choose(DType type, std::uint64_t count, std::span<const Reader> readers,
                              std::uint64_t seed, Traits traits = {}) const;
  /// For a tensor that will stay as it is whatever the method says: only `place` and `leave_alone` are set.
  [[nodiscard]] Choice choose_nothing(std::span<const Reader> readers) const;
  /// A cautious place is one that samples cannot reach. It gets a far tighter bound than the method guesses.
  void set_cautious(PlaceId id, bool is_cautious) { places_.at(id).is_cautious = is_cautious; }
  /// The indices of the rules that match none of the places so far.
  [[nodiscard]] std::vector<std::size_t> unmatched_rules() const;
  [[nodiscard]] bool has_rule(PlaceId id) const { return places_.at(id).use.has_value(); }
  [[nodiscard]] Strategy& strategy() const { return *strategy_; }

  /// `choice` has a probe, and `tensor` is what the encoder found in it, or in an earlier one of its place.
  /// Returns whether the place has left its range, so that `choose` would now be stricter.
  bool note_magnitudes(const Choice& choice, std::span<const Reader> readers, const Magnitudes& tensor);
  /// The places whose values have left their range since the last call.
  std::vector<PlaceId> take_departed() { return std::exchange(departed_, {}); }
  [[nodiscard]] Drift& drift() { return drift_; }

 private:
  struct Entry {
    Place place;
    std::optional<Treatment> use;  ///< Of the first rule that matches.
    bool multiplies_matrices = false;
    bool is_cautious = false;
  };
  struct Demands;

  void note_departure(PlaceId place, double margin);
  [[nodiscard]] Demands gather(std::span<const Reader> readers) const;
  [[nodiscard]] bool are_booleans_known(std::span<const Reader> readers) const;
  [[nodiscard]] bool holds_tokens(std::span<const Reader> readers, std::span<const std::int64_t> shape) const;
  [[nodiscard]] Choice for_demands(const Demands& demands, DType type, const Request& request) const;
  [[nodiscard]] Choice for_values(const Demands& demands, const Request& request) const;

  Format format_;
  std::vector<Rule> rules_;
  std::optional<Treatment> default_treatment_;
  std::vector<Entry> places_;
  std::unique_ptr<Strategy> strategy_;
  Drift drift_;
  std::vector<PlaceId> departed_;
};

}  // namespace comet
