// Takes the pages of any buffer that is idle, and keeps its values exactly: see runtime/graph/rest_order.hpp.
#pragma once

#include <cstddef>
#include <vector>

#include "interposer/cuda/memory/blocks.hpp"
#include "runtime/graph/learning.hpp"
#include "runtime/graph/rest_order.hpp"

namespace comet::tap {

/// For use under the core's lock, inside a Pages::Scope.
class Rests {
 public:
  Rests(const Core::Locked& core, const Settings& settings, Blocks& blocks, const Learning& learning)
      : settings_(settings), runtime_(core.runtime()), blocks_(blocks), learning_(learning) {}

  /// This thread is about to make a call that uses buffers. Those that it has passed by give up their pages.
  void enter_use(const char* name);
  /// Before that call, for each of its buffers.
  void end(Block& block, bool needs_values);
  /// After it.
  void begin(const BlockPtr& block, std::size_t index);
  /// After those: brings back what the next call will need.
  void prefetch();
  /// The program is freeing it.
  void forget(Block& block);

  /// Nothing is known of the order yet, so idle buffers go to the host, oldest first. Before the first layer,
  /// those are only the ones that have been given their first values and not been used since.
  void park_idle();

 private:
  void put_away(Block& block, Rest& rest);

  const Settings& settings_;
  Runtime& runtime_;
  Blocks& blocks_;
  const Learning& learning_;
  RestOrder order_;
  std::vector<BlockPtr> settling_;  ///< Their rests have begun, and are expected to be long.
};

}  // namespace comet::tap
