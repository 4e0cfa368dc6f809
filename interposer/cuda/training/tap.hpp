// Follows a program's calls, and decides when each activation is stored, fetched and let go of.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "interposer/cuda/calls/order.hpp"
#include "interposer/cuda/memory/blocks.hpp"
#include "interposer/cuda/training/passed_over.hpp"
#include "interposer/cuda/training/sampling.hpp"

namespace comet::tap {

/// One call, from just before the real function until just after.
struct Visit {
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
  std::optional<Sampling::Earlier> sampled;

  [[nodiscard]] bool holds(const Block& block) const;
  [[nodiscard]] bool needs_end() const;
};

/// For use under the core's lock, which is not held while the real function runs. Failures are exceptions.
class Tap {
 public:
  /// For this thread's context.
  Tap(const Core::Locked& core, const Settings& settings);

  /// 0 if the allocation is left to the driver.
  Address allocate(std::size_t size);
  /// The driver has made an allocation.
  void watch(Address address, std::size_t size);
  /// What this thread's device must be able to give back to the program's allocations.
  [[nodiscard]] std::size_t owed();
  /// Gives the driver memory for an allocation of its own, and returns whether it could.
  bool make_room();
  /// Returns whether the address is the tap's. With no stream, it waits for the device, as the driver would.
  bool release(Address address, std::optional<CUstream_st*> stream);

  /// If it throws, the real function must not run.
  void begin(Visit& visit);
  void end(Visit& visit, bool succeeded);

  /// Restores everything, and takes no page from then on. It may be called again if it throws.
  void stop(const std::string& reason);
  /// Whether calls need no more attention, but those that free memory.
  [[nodiscard]] bool has_stopped() const { return stopped_; }
  /// Whether it has been told to stop, even if there was no room to restore everything.
  [[nodiscard]] bool is_passive() const { return passive_; }
  /// Stops, and lets this thread's device reach every block.
  void share_with_peer();
  /// The primary context of that device is about to be destroyed.
  void abandon(int device);
  /// At exit. What is stored can still be restored.
  void close();

  /// Whether the order is still being learnt for the first time.
  [[nodiscard]] bool is_learning() const;

 private:
  /// Whether allocations and activations that have no plan yet are kept off the device.
  [[nodiscard]] bool is_early() const;
  [[nodiscard]] bool takes(std::size_t size);
  void enter_layer(const Operation& operation);
  void park_idle_activations();
  void follow_phase(Kind kind);
  void end_backward();
  void note(const Operation& operation, const Visit::Touch& touch);
  void end_span(Block& block, bool used_on);
  [[nodiscard]] bool copies_data(const Operation& operation) const;
  void after(const Operation& operation, const Visit::Touch& touch);
  void store(const BlockPtr& block, Plan& plan);
  void prefetch();
  /// Why a saved block cannot be stored.
  [[nodiscard]] std::optional<Reason> objection(const Block& block, const Plan& plan) const;

  const Settings& settings_;
  Runtime& runtime_;
  Policy& policy_;
  Report& report_;
  Blocks blocks_;
  Order order_;
  Sampling sampling_;
  PassedOver passed_over_;
  std::multimap<Site, std::weak_ptr<Block>> prefetches_;
  std::uint64_t calls_ = 1;  ///< One more than the forward and backward calls so far.
  std::size_t activations_ = 0;
  bool in_backward_ = false;
  Address first_weights_ = 0, last_weights_ = 0;
  std::uint64_t passes_ = 0;  ///< Forward ones, with or without a backward pass.
  bool order_repeats_ = false;
  bool passive_ = false, stopped_ = false, abandoned_ = false;
};

}  // namespace comet::tap
