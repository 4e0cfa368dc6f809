// Stands around each of a program's calls: has its buffers in place before it, and notes what it changed.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "interposer/cuda/calls/operation.hpp"
#include "interposer/cuda/memory/blocks.hpp"
#include "interposer/cuda/training/activations.hpp"
#include "interposer/cuda/training/passed_over.hpp"
#include "interposer/cuda/training/rests.hpp"
#include "interposer/cuda/training/sampling.hpp"

namespace comet::tap {

/// One call, from just before the real function until just after.
struct Visit {
  /// What the call does to one block.
  struct Touch {
    BlockPtr block;
    std::vector<const Operand*> operands;
    bool is_query = true;  ///< Whether the call only asks about it.
    bool changes = false;  ///< Whether the call may write to it.
    bool replaces = true;  ///< Whether the call overwrites all of it, and reads none.
  };

  Operation operation;
  /// The library call that makes this one. Its operands are taken care of.
  const Visit* outer = nullptr;
  std::vector<Touch> touches;
  std::optional<Sampling::BeforeCall> sampled;

  [[nodiscard]] bool holds(const Block& block) const;
  [[nodiscard]] bool needs_end() const;
};

/// For use under the core's lock, which is not held while the real function runs. Failures are exceptions.
class Tap {
 public:
  /// For this thread's context.
  Tap(const Core::Locked& core, const Settings& settings);

  /// 0 if the allocation is left to the driver. `stream` is null unless it is ordered on one.
  Address allocate(std::size_t size, CUstream_st* stream);
  /// The driver has made an allocation.
  void watch(Address address, std::size_t size);
  /// What this thread's device must be able to give back to the program's allocations.
  [[nodiscard]] std::size_t owed();
  /// Gives the driver memory for an allocation of its own, and returns whether it could.
  bool make_room(std::size_t size);
  /// Returns whether the address is the tap's. With no stream, it waits for the device, as the driver would.
  bool release(Address address, std::optional<CUstream_st*> stream);

  /// Returns false if the device has no room for the call's buffers. Then, or if it throws, the real function
  /// must not run.
  bool begin(Visit& visit);
  void end(Visit& visit, bool succeeded);

  /// Restores everything, and takes no page from then on. It may be called again if it throws.
  void stop(const std::string& reason);
  /// Whether calls need no more attention, but those that free memory.
  [[nodiscard]] bool has_stopped() const { return stopped_; }
  /// Whether it has been told to stop, even if there was no room to restore everything.
  [[nodiscard]] bool is_passive() const { return passive_; }
  /// Stops, and lets these devices reach every block; or this thread's, if there are none.
  void share_with_peers(std::span<const nvidia::Grant> grants);
  /// The primary context of that device is about to be destroyed.
  void abandon(int device);
  /// At exit. What is stored can still be restored.
  void close();

  /// Whether the order is still being learnt for the first time.
  [[nodiscard]] bool is_learning() const;

 private:
  /// Whether allocations and activations whose readers are not known yet are kept off the device.
  [[nodiscard]] bool is_early() const;
  [[nodiscard]] bool takes(std::size_t size);
  [[nodiscard]] std::vector<Visit::Touch> touches_of(const Visit& visit) const;
  /// Gives a block its pages and values, and tells the order of use about the call.
  void prepare(const Operation& operation, const Visit::Touch& touch);
  void enter_layer(const Operation& operation);
  void enter_use(const Operation& operation);
  void note_passed_over(const Operation& operation);
  void sample(const std::function<void()>& work);
  void begin_backward();
  void end_backward();
  void note_changes(const Visit& visit, bool succeeded);
  void note_queued_work(const Visit& visit, bool succeeded);
  [[nodiscard]] bool may_follow_table(const Operation& launch) const;
  [[nodiscard]] bool copies_data(const Operation& operation) const;

  const Settings& settings_;
  Runtime& runtime_;
  Report& report_;
  Blocks blocks_;
  Learning learning_;
  Activations activations_;
  Rests rests_;
  Sampling sampling_;
  PassedOver passed_over_;
  bool is_codec_prepared_ = false;
  bool in_backward_ = false;
  bool passive_ = false, stopped_ = false, abandoned_ = false;
};

}  // namespace comet::tap
