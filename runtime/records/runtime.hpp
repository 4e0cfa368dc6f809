// The life of saved tensors: saved, idle, needed, freed. It knows no framework and no kind of device.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <unordered_map>
#include <utility>
#include <variant>
#include <vector>

#include "config/settings.hpp"
#include "policy/limit/planner.hpp"
#include "policy/policy.hpp"
#include "profiler/report.hpp"
#include "runtime/device.hpp"
#include "runtime/records/candidates.hpp"
#include "runtime/records/cost_meter.hpp"
#include "runtime/records/in_flight.hpp"
#include "runtime/records/ledger.hpp"
#include "runtime/records/mover.hpp"
#include "runtime/records/record.hpp"
#include "runtime/records/record_table.hpp"
#include "runtime/records/watch_list.hpp"

namespace comet {

struct Handle {
  TensorId tensor = 0;
  ReaderId reader = 0;
};

/// What the tap is to do with the memory of a tensor that only backward needs.
enum class Verdict : std::uint8_t {
  wait,            ///< Ask again later.
  keep,            ///< Hold on to it.
  release,         ///< Let it go; `restore` gives the values back.
  release_values,  ///< The same, but what comes back serves only its labelled readers.
  blocked,         ///< Wait for the obstacle with no lock held, and ask again.
};

/// Not thread-safe: Core guards it.
class Runtime {
 public:
  /// Throws PolicyError if `offload_dir` cannot be used.
  Runtime(const Settings& settings, Policy& policy, Report& report, DeviceLookup devices);

  /// Ranks draw different dither, so that their errors average out.
  void set_rank(std::uint64_t rank) { seed_ = rank << 48; }

  /// Adds a reader to `tensor`, or to a new record if there is no such tensor.
  Handle save(TensorId tensor, const View& view);
  /// False for a storage that is too small to store, unless a rule or this step's report may have to name it.
  [[nodiscard]] bool wants_label(std::size_t size) const {
    return size >= settings_.min_tensor_size || ledger_.detailed() || !settings_.rules.empty();
  }
  void label(Handle handle, const Reader& reader);
  /// False once it is forgotten.
  [[nodiscard]] bool has_reader(Handle handle) const;
  /// Null if it has none. Good until the next `save` or `forget`.
  [[nodiscard]] const Reader* label_of(Handle handle) const;
  /// The record goes with its last reader.
  void forget(Handle handle) noexcept;

  /// A bounded number of tensors that may have become idle, or whose store can end. Best offered last first.
  std::size_t due(std::span<TensorId, WatchList::most_due> out);
  /// Every tensor that may have.
  [[nodiscard]] std::vector<TensorId> unsettled() const;
  /// False if `offer` could only say to wait or to keep, so that the tap need not find out who holds it.
  [[nodiscard]] bool wants_offer(TensorId tensor, bool last_call) const;
  /// Only backward holds `tensor`. `last_call` says that no label and no read is about to come.
  /// It never waits. A store whose size only the device knows is blocked at the last call, or when too many
  /// bytes are in flight.
  Verdict offer(TensorId tensor, const Buffer& buffer, bool last_call);
  /// What the last `blocked` is waiting for.
  std::shared_ptr<Fence> take_obstacle() { return std::move(obstacle_); }
  /// As `offer`, but it does the waiting itself.
  Verdict idle(TensorId tensor, const Buffer& buffer, bool last_call);
  /// In place of `idle`, for a tensor that the tap cannot offer.
  void leave(TensorId tensor, Reason reason);
  /// The tap has moved the tensor's own memory to the next tier, or back. Only a kept one is accounted for
  /// so.
  void note_moved(TensorId tensor, bool is_away);

  // Recipes, in deriving.cpp.

  /// For a new tensor of this size.
  [[nodiscard]] Reach reach_for(std::size_t size) const;
  /// Whether the tap still holds its original values.
  [[nodiscard]] bool can_be_source(TensorId tensor) const;
  /// False if all its readers are known, and need only a mask or its shape.
  [[nodiscard]] bool keeps_values(TensorId tensor) const;
  /// This reader is a recipe.
  void mark_source(Handle handle);

  struct Sources {
    RecipeKind kind = RecipeKind::cheap;
    bool ends_in_relu = false;
    double amplification = 1;  ///< As far as it is known.
    std::vector<Handle> readers;
    bool are_constants = true;  ///< Whether none needs a gradient.
    bool are_idle = true;       ///< Whether only autograd holds those that do.
  };
  struct Derivability {
    enum class Answer : std::uint8_t { no, not_yet, yes };
    Answer answer = Answer::no;
    Reader of_sources;         ///< What their readers are to be labelled with. The tap fills in the place.
    bool pays = true;          ///< Otherwise it may be proved, but is not to be used yet.
    bool needs_signs = false;  ///< Whether `store_signs` has to come before `derive`.
  };
  /// Whether a recipe that reads `sources` may stand in for `tensor`, which is idle, if it is proved.
  Derivability derivability(TensorId tensor, const Sources& sources);
  /// Stores a mask of its positive values, which `restore_signs` gives as ones among zeros. Throws if it
  /// cannot.
  void store_signs(TensorId tensor, const Buffer& buffer);
  void restore_signs(TensorId tensor, const Buffer& target) const;
  /// It has been proved. Returns whether the tap is to let the tensor's memory go.
  bool derive(TensorId tensor, RecipeKind kind, std::size_t own_bytes, double proof_seconds);
  /// These two are in place of `restore`. `home` gives the device and the stream on which the recipe runs.
  void begin_recomputing(TensorId tensor, const Buffer& home);
  void note_recomputed(TensorId tensor, double seconds);

  // `memory_limit` and `memory_budget`, in fitting.cpp.

  /// They are about the first such device, and about the host until there is one.
  void use_accelerator(int device, std::uint64_t capacity);
  [[nodiscard]] int main_device() const { return main_device_; }
  /// Whether either is set.
  [[nodiscard]] bool has_to_fit() const { return planner_.is_active(); }
  /// In bytes; 0 if there is none.
  [[nodiscard]] std::uint64_t budget() const { return planner_.budget(); }
  /// Whether the tap is to read the job's memory now. It also does so just before `begin_backward` and
  /// `end_backward`.
  bool wants_usage();
  /// Returns how much more the job may take.
  std::uint64_t note_usage(const Usage& usage);
  /// Plain training would need so many more bytes before backward frees any.
  void expect(std::uint64_t bytes);
  /// While there is no room: a tensor to offer to `idle` again, restored if it is stored. Else 0.
  TensorId victim();
  /// After a few steps, and at exit.
  void warn_of_missed_limit();

  /// For an allocation that has failed on a GPU: moves what it can. Returns whether that freed any memory.
  bool give_back() { return mover_.give_back(); }
  /// Makes the stored copy whole, so that it can be read without `restore`.
  void bring_back(TensorId tensor) { mover_.bring_back(records_.at(tensor)); }
  [[nodiscard]] Tiers& tiers() { return tiers_; }

  /// Whether only the compressed copy exists.
  [[nodiscard]] bool is_released(TensorId tensor) const;
  [[nodiscard]] Need need(Handle handle, Asker asker) const;
  /// Whether this reader's node would not notice if it were given other values.
  [[nodiscard]] bool reads_only_shape(Handle handle) const;
  /// Throws if the values cannot be given back.
  void restore(TensorId tensor, const Buffer& target);
  /// After every read. One that may be followed by a write has the effect of `keep_restored`.
  void note_read(Handle handle, Asker asker);
  /// It may have been written to. So a store in flight is given up, and a restored copy becomes the only one.
  void keep_restored(TensorId tensor);

  void begin_backward();
  void end_backward();
  /// Once a few steps have run, and at exit.
  void warn_of_unmatched_rules();

  [[nodiscard]] const std::map<TensorId, Record>& records() const { return records_.all(); }
  [[nodiscard]] Ledger& ledger() { return ledger_; }

 private:
  /// A label or a proof comes a few saves late, or never. After this many, the tensor is stored without it.
  static constexpr ReaderId label_patience = 128;

  /// What came of an attempt to store, or why none was made.
  using Outcome = std::variant<StoreResult, state::Kept>;

  [[nodiscard]] bool wants_offer(const Record& record, bool last_call) const;
  /// Gives up its store, if one is in flight.
  void call_off(Record& record);
  void keep_restored(Record& record);
  static Verdict release_of(const Record& record) {
    return record.drops_values() ? Verdict::release_values : Verdict::release;
  }

  // In deriving.cpp.
  [[nodiscard]] PlaceId place_of_values(const Record& record) const;
  [[nodiscard]] bool pays(const Record& result, const Sources& sources) const;

  // In fitting.cpp.
  Holdings holdings();
  void move(Record& record);
  [[nodiscard]] bool have_bounds_settled() const;
  void review_forward();
  void review_backward();

  // In storing.cpp.
  void keep_small(Record& record, const Buffer& buffer);
  Verdict begin_store(Record& record, const Buffer& buffer, bool last_call);
  /// Ends the store of a record in flight if it can, or has to.
  Verdict end_store(Record& record, const Buffer& buffer, bool last_call);
  template <typename Step>
  Verdict advance(Record& record, const Buffer& buffer, Step step);
  void apply(Record& record, const Buffer& buffer, Outcome outcome);
  /// Once it is known what becomes of it.
  void follow_up(Record& record);
  [[nodiscard]] bool wants_move(const Record& record) const;
  Outcome try_store(Record& record, const Buffer& buffer);
  /// Nothing if the tensor's place turns out to have left its range, so that it needs a stricter encoding.
  std::optional<Outcome> attempt_store(Record& record, const Buffer& buffer);
  void choose_encoding(Record& record, const Buffer& buffer, const Device* device);
  Outcome encode(const Record& record, const Buffer& buffer, Device& device);
  std::span<const Reader> labels_of(const Record& record);

  const Settings& settings_;
  Policy& policy_;
  Report& report_;
  DeviceLookup devices_;
  std::uint64_t seed_ = 0;
  Tiers tiers_;
  RecordTable records_;
  WatchList watch_;
  InFlight in_flight_;
  std::shared_ptr<Fence> obstacle_;
  Planner planner_;
  CostMeter meter_;
  Candidates candidates_;
  Victim victim_;
  int main_device_ = host_device;
  std::uint64_t unread_bytes_ = 0;  ///< Of tensors that have been saved or read since the memory was.
  std::unordered_map<PlaceId, double> last_shares_;  ///< Of its size that each place's last tensor took.
  std::vector<Reader> labels_;                       ///< What `labels_of` gave last.
  Ledger ledger_;
  Mover mover_{records_, ledger_, tiers_, devices_};
  ReaderId last_reader_ = 0;
};

}  // namespace comet
