// Tells the core's order of use what each call does with activations, and carries out what it answers.
#pragma once

#include "interposer/cuda/calls/operation.hpp"
#include "interposer/cuda/memory/blocks.hpp"
#include "runtime/graph/learning.hpp"
#include "runtime/graph/use_order.hpp"

namespace comet::tap {

/// For use under the core's lock, inside a Pages::Scope.
class Activations {
 public:
  Activations(const Core::Locked& core, Blocks& blocks, Learning& learning)
      : policy_(core.policy()), report_(core.report()), blocks_(blocks), learning_(learning) {}

  /// This thread is about to make a forward or backward call.
  void enter_layer(const Operation& operation);

  /// Before a call that uses a block by this operand.
  void note_use(Block& block, const Operation& operation, const Operand& operand);
  /// The block's values have been overwritten or freed.
  void end(Block& block);

  /// After a forward call whose last operand in the block was this one. Stores it if its readers are known.
  void begin(const BlockPtr& block, const Operation& operation, const Operand& operand);
  /// After a kernel, which in the forward pass leaves a new activation.
  void store_if_new(const BlockPtr& block);
  /// After any other call: a restored activation loses its pages again once it has no more readers to come.
  void let_go_if_done(const BlockPtr& block);
  /// After a forward or backward call: restores what the next one will read.
  void prefetch();

 private:
  void store(const BlockPtr& block);
  [[nodiscard]] bool has_lossy_copy(const Block& block) const;

  Policy& policy_;
  Report& report_;
  Blocks& blocks_;
  Learning& learning_;
  UseOrder order_;
};

}  // namespace comet::tap
