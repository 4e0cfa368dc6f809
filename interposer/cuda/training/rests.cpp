#include "interposer/cuda/training/rests.hpp"

#include <algorithm>
#include <utility>

#include "interposer/cuda/training/position.hpp"

namespace comet::tap {
namespace {

using Copy = Block::Copy;

// Where it could move, a buffer stays on the device only if it shrinks this many times, as one of zeros does.
constexpr double least_ratio_to_stay = 8;

}  // namespace

void Rests::enter_use(const char* name) {
  position.enter_use(name);
  order_.tick();
  for (BlockPtr& block : std::exchange(settling_, {})) {
    std::optional<Rest>& rest = block->rest;
    if (!rest || block->busy > 0 || !order_.is_long(*rest)) continue;
    if (!order_.has_settled(*rest) || block->copy == Copy::pending) {
      settling_.push_back(std::move(block));
    } else if (block->is_at_rest()) {
      put_away(*block, *rest);
    }
  }
}

void Rests::put_away(Block& block, Rest& rest) {
  // The runtime has tried to store one that has a record.
  if (block.copy == Copy::none && block.readers.empty() && order_.may_shrink(rest)) {
    const bool can_move = runtime_.tiers().has_room(blocks_.pages().device());
    const double ratio = can_move ? least_ratio_to_stay : std::max(settings_.min_ratio, 1.0);
    order_.note_shrinking(
        rest, blocks_.pack(block, static_cast<std::size_t>(static_cast<double>(block.range.size) / ratio)));
  }
  if (!block.range.mapped || blocks_.move(block)) order_.schedule_prefetch(rest);
}

void Rests::end(Block& block, bool needs_values) {
  if (block.rest) order_.end(*block.rest, position, needs_values);
  block.rest.reset();
}

void Rests::begin(const BlockPtr& block, std::size_t index) {
  forget(*block);  // Another thread may have begun one since this call started.
  const Rest& rest = block->rest.emplace(order_.begin(block->range.address, index, position));
  const Record* record = blocks_.record_of(*block);
  const bool is_ruled_out = record != nullptr && record->reason() == Reason::rule;
  // A program that only infers has no use for the memory.
  const bool trains = runtime_.ledger().totals().steps > 0;
  if (trains && block->holds_maps && !is_ruled_out && blocks_.wants_rests() && order_.is_long(rest))
    settling_.push_back(block);
}

void Rests::prefetch() {
  while (const auto address = order_.next_prefetch(position)) {
    const BlockPtr block = blocks_.find(*address);
    try {
      if (block) blocks_.bring_back(*block, true);
    } catch (const OutOfMemory&) {
      return;  // There may be room when it is needed.
    }
  }
}

void Rests::forget(Block& block) {
  if (block.rest) order_.cancel(*block.rest);
  block.rest.reset();
}

void Rests::park_idle() {
  const auto is_idle = [&](const Block& block) {
    if (!block.rest) return false;
    if (learning_.awaits_first_call()) return block.was_only_filled && order_.has_settled(*block.rest);
    return learning_.is_idle_since(block.last_call);
  };
  std::vector<Block*> idle;
  std::uint64_t saved = 0;
  for (const auto& [address, block] : blocks_.all()) {
    if (block->activation && block->range.mapped) saved += block->range.size;
    const bool counts = block->activation || runtime_.budget() == 0;  // A budget is for saved tensors alone.
    if (counts && block->is_at_rest() && !block->holds_weights && block->readers.empty() && is_idle(*block))
      idle.push_back(block.get());
  }
  std::ranges::stable_sort(idle, {}, &Block::last_call);
  for (Block* block : idle) {
    if ((runtime_.budget() > 0 && saved <= runtime_.budget()) || !blocks_.move(*block)) return;
    if (block->activation) saved -= block->range.size;
  }
}

}  // namespace comet::tap
