// The program's large allocations, and where each one's values are: in place, stored, or in the next tier.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "interposer/cuda/calls/tensor.hpp"
#include "interposer/cuda/memory/pages.hpp"
#include "runtime/core.hpp"
#include "runtime/graph/rest_order.hpp"
#include "runtime/graph/use_order.hpp"

namespace comet::tap {

/// Adds one to a count while it exists.
class Counted {
 public:
  explicit Counted(unsigned& count) : count_(count) { ++count_; }
  ~Counted() { --count_; }
  Counted(const Counted&) = delete;
  Counted& operator=(const Counted&) = delete;

 private:
  unsigned& count_;
};

/// What a forward call left in a block.
struct Activation {
  Lifetime lifetime;
  Tensor tensor;
  const char* source = "";  ///< The name of that call.
};

/// No value is ever given up on a prediction: a copy stays until the program overwrites or frees the block.
struct Block {
  enum class Copy : std::uint8_t {
    none,
    pending,  ///< The runtime is storing it.
    stored,   ///< As a saved tensor, in the runtime.
    packed,   ///< Exactly, on the device, and as no saved tensor.
    moved,
  };

  Range range;
  Copy copy = Copy::none;
  bool is_filled = true;           ///< Whether its pages hold its values.
  bool awaits_overwrite = false;   ///< A call has been given empty pages, and is about to fill them.
  bool pinned = false;             ///< It may be used unseen, so it keeps its pages for good.
  bool was_described = false;      ///< A call of cuDNN has had it as a tensor.
  bool holds_maps = false;         ///< That tensor was an activation, or the gradient of one.
  bool holds_upload = false;       ///< The program's data, which no later step computes afresh.
  bool holds_weights = false;      ///< It has been a layer's weights, or their gradient.
  bool was_only_filled = false;    ///< Its one use so far was a copy or a memset, which keeps no address.
  Site saved_for = 0;              ///< The key of the lifetime whose readers the record has.
  unsigned busy = 0;               ///< Calls that are about to use it.
  std::uint64_t last_call = 0;     ///< As Learning::now gave it; 0 if no call has used the block.
  std::vector<Handle> readers;     ///< Of its record in the runtime, if it has one.
  std::unique_ptr<Parcel> parcel;  ///< Of one that has moved.
  std::unique_ptr<Stored> packed;
  std::optional<Activation> activation;
  std::optional<Rest> rest;  ///< Absent until it has been used, and while it is.

  /// Whether nothing speaks against taking its pages now.
  [[nodiscard]] bool is_at_rest() const {
    return range.mapped && !range.is_drivers && busy == 0 && !pinned && !awaits_overwrite &&
           copy != Copy::pending;
  }
};

using BlockPtr = std::shared_ptr<Block>;

/// For use under the core's lock, inside a Pages::Scope.
class Blocks {
 public:
  /// The parts of the core are used only under its lock, though they are kept here.
  Blocks(const Core::Locked& core, const Settings& settings);

  [[nodiscard]] Pages& pages() { return pages_; }
  [[nodiscard]] const std::map<Address, BlockPtr>& all() const { return blocks_; }
  /// The block that holds an address, or null.
  [[nodiscard]] BlockPtr find(Address address) const;
  [[nodiscard]] Buffer buffer(Address address, std::size_t size) const;

  /// A lazy one gets its pages when it is first used, or at `commit`.
  Address allocate(std::size_t size, bool lazy);
  /// Gives pages to those that have had none yet, as far as there is room.
  void commit();
  [[nodiscard]] bool has_lazy() const { return !lazy_.empty(); }
  /// Follows an allocation of the driver's, which never loses its pages.
  void watch(Address address, std::size_t size);
  void release(Block& block);
  /// Runs the codec's self-test, which takes device memory, while the program holds little. Returns whether
  /// there was room.
  bool prepare_codec();
  /// Gives up its pages, and keeps its values in the next tier. Returns false if that has no room.
  bool move(Block& block);
  /// The same, but they stay on the device. Returns false unless they shrink to `limit` bytes.
  bool pack(Block& block, std::size_t limit);
  /// False while a limit or a budget is met with every buffer in place.
  [[nodiscard]] bool wants_rests() const { return !runtime_.has_to_fit() || is_over_limit_; }
  /// What the program has allocated, and the driver counts as free.
  [[nodiscard]] std::size_t unmapped_bytes() const;

  /// Gives it pages, and unless it is about to be overwritten, its values.
  void bring_back(Block& block, bool with_values);
  /// Its pages are now the only copy.
  void drop_copy(Block& block);
  /// Tells the runtime who will read it. Until one of the next two follows, it counts as in use.
  void save(Block& block, std::span<const Reader> readers);
  void leave_alone(const Block& block, Reason reason);
  /// On a full device, stored bytes that cannot move must leave room for the calls at work.
  [[nodiscard]] bool may_store(const Block& block) const;
  /// Only starts to; `settle` takes its pages.
  void store(const BlockPtr& block);
  /// Stores what `memory_limit` or `memory_budget` has no more room for, and waits for that.
  void make_fit();
  /// Tells the runtime how much of the device is in use, if there is a limit.
  void read_memory();
  /// Takes the pages of a restored block, once later calls give its readers time to finish.
  void let_go(const BlockPtr& block) { unneeded_.push_back(block); }
  /// Ends the store in flight, and takes the pages of what was last used before this call.
  void settle(std::uint64_t before_call);

  [[nodiscard]] const Record* record_of(const Block& block) const;
  /// To be held while the core may allocate on the device.
  [[nodiscard]] Counted enter_runtime() { return Counted(inside_runtime_); }

 private:
  void finish_store();
  void take_pages(Block& block);
  bool make_room(Shortage shortage);
  void note_moved(const Block& block, bool is_away);
  /// Its pages, as the next tier takes them. They are not the part's to free.
  static Part part_of(const Block& block) {
    return {{std::shared_ptr<void>(), cuda::pointer_to<std::byte>(block.range.address)}, block.range.size};
  }
  [[nodiscard]] Buffer buffer(const Block& block) const {
    return buffer(block.range.address, block.range.size);
  }

  Runtime& runtime_;
  Report& report_;
  Pages pages_;
  bool has_limit_;
  DeviceLookup devices_;
  std::vector<Address> lazy_;
  std::map<Address, BlockPtr> blocks_;
  BlockPtr in_flight_;
  std::deque<BlockPtr> unneeded_;
  bool was_full_ = false, is_over_limit_ = false;
  unsigned restoring_ = 0;
  unsigned inside_runtime_ = 0;  ///< It asks for memory, and must not be called back.
};

}  // namespace comet::tap
