// All that the runtime knows of one saved storage. record.cpp has every change of its state.
//
//                   +---> Derived <---+
//                   |                 v
//   Encoding <--> InUse --> Stored <--> Restored
//                   |                      |
//                   +-------> Kept <-------+
//
// Under a limit or a budget, Kept and Restored can also go back to InUse. The copy of a record that is Stored
// or Restored may wait in the next tier: see runtime/tiers/move.hpp.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "policy/limit/costs.hpp"
#include "policy/policy.hpp"
#include "profiler/events.hpp"
#include "runtime/device.hpp"
#include "runtime/tiers/move.hpp"

namespace comet {

using TensorId = std::uint64_t;
using ReaderId = std::uint64_t;

/// One saved view of a storage.
struct View {
  std::size_t storage_size = 0;
  DType type = DType::bits8;
  std::string_view type_name;
  std::span<const std::int64_t> shape;
};

/// Who reads a saved tensor: the node that saved it, or the script, as through `grad_fn._saved_result`.
enum class Asker : std::uint8_t { its_node, script };

/// What the tap must do to serve a read.
enum class Need : std::uint8_t {
  use_original,    ///< The memory that the tap holds is the only copy.
  use_restored,    ///< A decoded copy exists.
  restore,         ///< Call `restore` first.
  values_dropped,  ///< The script asks, but only a mask or the shape was kept for this reader.
};

namespace state {

/// The program may still hold it.
struct InUse {};

/// Its store waits in a device's queue, and the original must stay as it is.
struct Encoding {
  Buffer source;
  std::unique_ptr<Pending> pending;
};

/// Only backward needs it, and it stays as it is.
struct Kept {
  Reason reason = Reason::fault;
  std::optional<std::size_t> estimate;  ///< Under `observe`: what storing it would take.
  bool is_away = false;  ///< Whether the tap has moved it to the next tier, where it keeps its address.
};

/// Only the compressed copy exists.
struct Stored {
  std::unique_ptr<comet::Stored> copy;
};

/// Only a recipe exists, which the tap holds.
struct Derived {};

/// The values exist again, beside the compressed copy or the recipe.
struct Restored {
  std::unique_ptr<comet::Stored> copy;  ///< Null for a recipe.
  std::size_t unserved_readers = 0;     ///< That have yet to read the decoded copy.
};

}  // namespace state

class Record {
 public:
  /// One save of the storage, by one node.
  struct Save {
    ReaderId reader = 0;
    std::optional<Reader> label;
    std::uint64_t restoration_read = 0;  ///< The number of the last restoration that it has read.
    bool is_for_recipe = false;          ///< Whether it is a recipe that reads it, and no node.
  };

  Record(TensorId tensor, const View& view, ReaderId first_reader);

  TensorId id;
  std::size_t size;
  DType type;
  bool mixed_types = false;
  std::string type_name;
  std::vector<std::int64_t> shape;  ///< Of the first view that was saved.
  Choice choice;
  std::optional<double> largest_error;
  double encode_seconds = 0;
  Buffer home;                        ///< Once it has been offered: its device and stream, with no memory.
  Means means = Means::exact_coding;  ///< By which its memory was released.
  std::unique_ptr<Timing> timing;     ///< Of its recipe, while that runs.
  std::unique_ptr<Stored> signs;      ///< A mask of its positive values, if its recipe would not keep them.

  void add_reader(ReaderId reader, const View& view);
  /// The last label counts. Throws if there is no such reader, as do `need` and `note_read`.
  void label(ReaderId reader, const Reader& label);
  void mark_source(ReaderId reader) { saves_[index_of(reader)].is_for_recipe = true; }
  void remove_reader(ReaderId reader) noexcept;
  /// Oldest first.
  [[nodiscard]] std::span<const Save> saves() const { return saves_; }
  [[nodiscard]] bool has_reader(ReaderId reader) const;
  /// Null if there is no such reader, or it has no label.
  [[nodiscard]] const Reader* label_of(ReaderId reader) const;
  /// Of the oldest reader.
  [[nodiscard]] PlaceId first_place() const;
  [[nodiscard]] bool lacks_labels() const { return unlabelled_ > 0; }
  [[nodiscard]] ReaderId newest_reader() const { return newest_reader_; }
  [[nodiscard]] Need need(ReaderId reader, Asker asker) const;
  void note_read(ReaderId reader);

  template <class State>
  [[nodiscard]] bool is() const {
    return std::holds_alternative<State>(state_);
  }
  /// Null in any other state.
  template <class State>
  [[nodiscard]] const State* as() const {
    return std::get_if<State>(&state_);
  }
  /// Whether it is known that only backward needs it, and what becomes of it.
  [[nodiscard]] bool is_decided() const { return !is<state::InUse>() && !is<state::Encoding>(); }
  /// Whether its values take no memory now.
  [[nodiscard]] bool is_released() const { return is<state::Stored>() || is<state::Derived>(); }
  /// Whether a recipe gives its values, now or last time.
  [[nodiscard]] bool is_derived() const {
    return is<state::Derived>() || (is<state::Restored>() && stored() == nullptr);
  }
  /// The compressed copy, or null.
  [[nodiscard]] const Stored* stored() const;
  /// Null unless that copy has been sent to the next tier.
  [[nodiscard]] Move* move() const { return move_.get(); }
  /// Why it is kept, if it is.
  [[nodiscard]] std::optional<Reason> reason() const;
  /// Whether its encoding gives back values that mean something only to its readers' nodes.
  [[nodiscard]] bool drops_values() const;
  [[nodiscard]] std::uint64_t restorations() const { return restorations_; }
  /// The memory that it takes now.
  [[nodiscard]] std::size_t held() const;

  // The transitions. Each throws std::logic_error from any state but those named, and then changes nothing.

  /// InUse to Encoding.
  void begin_encoding(const Buffer& source, std::unique_ptr<Pending> pending);
  /// Encoding to InUse. The caller finishes the store, or gives it up by dropping it.
  std::unique_ptr<Pending> end_encoding();
  /// InUse to Stored.
  void store(std::unique_ptr<Stored> copy);
  /// InUse to Derived. The recipe holds so many bytes of its own.
  void derive(std::size_t own_bytes);
  /// InUse, Kept or Restored to Kept.
  void keep(state::Kept why);
  /// Stored, Derived or Restored to Restored.
  void note_restored();
  /// Restored to Stored or Derived.
  void drop_restored();
  /// InUse, Kept or Restored to InUse, so that its encoding is chosen again.
  void reconsider();
  /// Stored or Restored, with a copy. It has no move afterwards if that cannot move.
  void begin_move(Device& device, Tiers& tiers);
  /// For one that has failed while the copy was leaving.
  void end_move() { move_.reset(); }

 private:
  template <class... States>
  void require(const char* event) const;
  [[nodiscard]] std::size_t index_of(ReaderId reader) const;

  std::variant<state::InUse, state::Encoding, state::Kept, state::Stored, state::Derived, state::Restored>
      state_;
  std::unique_ptr<Move> move_;
  std::size_t recipe_bytes_ = 0;
  std::vector<Save> saves_;
  std::size_t unlabelled_ = 1;
  ReaderId newest_reader_;
  ReaderId last_masked_reader_ = 0;  ///< The values were dropped for the readers up to this one.
  std::uint64_t restorations_ = 0;
};

}  // namespace comet
