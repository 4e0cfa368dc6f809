// What autograd holds in place of a tensor, and the storage that such holders share.
//
// These hold PyTorch's objects and carry out actions on them. The state of a storage is the core's record.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "interposer/torch/hooks/streams.hpp"
#include "interposer/torch/python/module.hpp"
#include "interposer/torch/pytorch/layout.hpp"
#include "runtime/graph/step_graph.hpp"

namespace comet::pytorch {

class Derivation;
class Storage;

/// One tensor, saved by one node. It lives in a Python object, whose destruction runs no Python code of ours:
/// there a signal's exception would be lost.
struct Saved {
  using Class = python::Class<Saved>;

  Saved(Object held, std::optional<std::int64_t> saved_version)
      : tensor(std::move(held)), version(saved_version) {}
  ~Saved() { leave_storage(); }
  Saved(const Saved&) = delete;
  Saved& operator=(const Saved&) = delete;

  /// Usually an alias, which shares the original's version counter even while its memory is released.
  Object tensor;
  /// Of that counter at the time. Absent where nothing is to be checked.
  std::optional<std::int64_t> version;
  /// Whether `tensor` is the very object that was saved, as for a parameter.
  bool is_original = false;
  /// To an input of the node, since the script may yet set its `.data`.
  Object weak_original;
  /// If set, it is called in place of unpacking.
  Object replacement;
  NodeNumber node = 0;
  Object frozen_bias;  ///< Of the layer whose frozen weight this may be, if recipes may have to run that.

  // The rest is set only if the core follows it.
  std::shared_ptr<Storage> storage;
  Save save;  ///< It has no site if the core wants no label for it.
  Layout layout;
  bool is_weight = false, is_constant = false;
  bool is_result = false;  ///< Of its own node. It is set only where a recipe is wanted.
  /// If it is a recipe's source, and that recipe is still to be proved: the tensor that the recipe is for.
  TensorId awaited_by = 0;
  RecipeChain chain;  ///< Of a source, once its recipe is proved.
  std::int64_t version_when_restored = 0;
  std::shared_ptr<Object> shortcut;  ///< See sampling/earliest_layer.hpp.

  /// The object that was saved, if it is known and alive.
  [[nodiscard]] Object live_original() const;
  [[nodiscard]] bool is_unchanged() const { return !version || version_of(tensor) == *version; }
  /// Needs its memory, the first time.
  void complete_layout() {
    if (!layout.is_complete) layout = Layout(tensor);
  }
  /// Gives up the tensor. From now on, unpacking it calls `function`.
  void replace_with(Object function);
  void leave_storage();
};

/// One of PyTorch's storages, from when it is saved until its last view is gone. Needs the tap's lock, except
/// to remove a view.
class Storage : public std::enable_shared_from_this<Storage> {
 public:
  explicit Storage(Object memory);
  ~Storage();
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;

  /// The one that holds this `UntypedStorage`, or a new one.
  static std::shared_ptr<Storage> of(Object memory);
  /// Null if the core's record has no storage any more.
  static std::shared_ptr<Storage> find(TensorId id);
  /// How many the core follows, and how many of those have their memory.
  static std::size_t count();
  static std::size_t count_with_memory();
  /// Of all storages. They stay valid until Python code runs.
  static std::vector<const Saved*> all_views();
  /// Tries the counts of holders on a tensor of our own: a wrong one would free memory that is in use.
  static void test_counting();

  [[nodiscard]] TensorId id() const { return id_; }
  [[nodiscard]] TorchDevice& device() const { return device_; }
  [[nodiscard]] StreamUse& streams() { return streams_; }
  /// The `UntypedStorage`. Empty while only the core's copy exists.
  [[nodiscard]] const Object& memory() const { return memory_; }
  [[nodiscard]] std::size_t size() const;

  /// Tells the core that `view` is saved. `size` is what the storage counts for until it is idle.
  void add(Saved& view, std::size_t size);
  void remove(const Saved& view);

  [[nodiscard]] std::span<Saved* const> views() const { return views_; }
  /// Null if it has no such reader.
  [[nodiscard]] const Saved* view(ReaderId reader) const;
  /// Whether only autograd holds its memory.
  [[nodiscard]] bool is_idle() const { return memory_ && is_idle(views_.size()); }
  /// Whether its memory can be freed now, and other memory take its place later.
  [[nodiscard]] bool can_be_replaced() const;

  /// Its recipe, or null.
  [[nodiscard]] const std::shared_ptr<Derivation>& derivation() const { return derivation_; }
  void set_derivation(std::shared_ptr<Derivation> derivation) { derivation_ = std::move(derivation); }
  /// If it has stood in for the values, they are computed now, and kept.
  void give_up_recipe();

  /// If only autograd holds it, lets the core take it. `last_call` is as for `Runtime::offer`.
  void offer(bool last_call);
  /// Has the core read `source`, a storage that is someone else's, in place of its own, which must be empty.
  /// If the core does not store the values, they are copied.
  void take_values_from(const Object& source);
  /// Points its views at the values again.
  void restore();
  /// The stored values, in new memory that the caller may overwrite. It stays released.
  Object restore_copy();
  /// Uninitialised memory of its size, for its stream.
  [[nodiscard]] Object allocate() const;

 private:
  [[nodiscard]] std::vector<Object> hold_views() const;
  [[nodiscard]] bool is_idle(std::size_t views) const;
  [[nodiscard]] bool is_ours_to_free(const Object& memory) const;
  [[nodiscard]] bool was_written(const std::vector<Object>& views) const;
  /// Sets `obstacle` if it returns `blocked`.
  Verdict ask_core(const Object& memory, bool last_call, std::shared_ptr<Fence>& obstacle);
  Verdict ask_core_and_wait(const Object& memory);
  /// Returns whether the storage is still to be offered to the core.
  bool try_recipe(bool last_call);
  void stop_waiting_for_recipes(bool last_call);
  void recompute();
  void decode_into(const Object& memory);
  void hold(Object memory);
  void point_views_at(const std::vector<Object>& views, const Object& memory, Object first);
  void release(const std::vector<Object>& views, std::size_t size);

  TorchDevice& device_;
  StreamUse streams_;
  TensorId id_ = 0;
  Object memory_;
  std::uintptr_t address_ = 0;
  std::size_t released_size_ = 0;
  std::vector<Saved*> views_;
  std::shared_ptr<Derivation> derivation_;
  bool serves_recipe_ = false;  ///< Whether it is a recipe that is reading it now.
};

/// All of an `UntypedStorage`.
Buffer buffer_of(const Object& memory, const TorchDevice& device, void* stream);

/// Offers the few storages that the core asks about now, or all that may have become idle.
void offer_due();
void offer_all();

}  // namespace comet::pytorch
