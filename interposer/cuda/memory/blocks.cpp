#include "interposer/cuda/memory/blocks.hpp"

#include <algorithm>
#include <array>
#include <tuple>

#include "runtime/cuda/device.hpp"

namespace comet::tap {
namespace {

using Copy = Block::Copy;

// The operands of two threads' calls, a store in flight, and its scratch.
constexpr std::size_t blocks_at_work = 8;
// That room is looked after once activations hold a third of the device.
constexpr std::size_t crowding_divisor = 3;

}  // namespace

Blocks::Blocks(const Core::Locked& core, const Settings& settings)
    : runtime_(core.runtime()),
      report_(core.report()),
      pages_([this](Shortage shortage) { return make_room(shortage); }),
      has_limit_(settings.memory_limit.is_set()) {
  const auto allocator = [this](std::size_t size, int /*device*/, void* /*stream*/) {
    const Address address = pages_.allocate(size, restoring_ > 0);
    return cuda::Allocation(
        cuda::pointer_to<std::byte>(address),
        [this, address, size](std::byte* /*memory*/) { pages_.deallocate(address, size); });
  };
  const auto warn = [this](const std::string& message) { report_.warn("cuda", message); };
  devices_ = cuda::make_devices({cuda::built_image(), allocator, warn});
  core.set_accelerators(devices_);
  runtime_.use_accelerator(pages_.device(), pages_.capacity());
}

BlockPtr Blocks::find(Address address) const {
  auto after = blocks_.upper_bound(address);
  if (after == blocks_.begin()) return nullptr;
  const BlockPtr& block = (--after)->second;
  // A kernel may be given a buffer by its end. The driver may have put another buffer there.
  const Range& range = block->range;
  return address - range.address < range.size + (range.is_drivers ? 0 : 1) ? block : nullptr;
}

Buffer Blocks::buffer(Address address, std::size_t size) const {
  return {cuda::pointer_to<std::byte>(address), size, pages_.device(), pages_.stream()};
}

const Record* Blocks::record_of(const Block& block) const {
  return block.readers.empty() ? nullptr : &runtime_.records().at(block.readers.front().tensor);
}

Address Blocks::allocate(std::size_t size, bool lazy) {
  const auto block = std::make_shared<Block>(Block{.range = pages_.reserve(size), .is_filled = !lazy});
  try {
    if (lazy) {
      lazy_.push_back(block->range.address);
    } else {
      pages_.map(block->range);
    }
    return blocks_.emplace(block->range.address, block).first->first;
  } catch (...) {
    pages_.release(block->range);
    throw;
  }
}

void Blocks::commit() {
  for (const Address address : std::exchange(lazy_, {})) {
    const BlockPtr block = find(address);
    // Twice its size leaves room for rounding, so that nothing in use has to make way.
    if (block && block->last_call == 0 && pages_.spare() / 2 >= block->range.size) bring_back(*block, true);
  }
}

void Blocks::watch(Address address, std::size_t size) {
  blocks_[address] = std::make_shared<Block>(Block{.range = pages_.watch(address, size)});
}

bool Blocks::prepare_codec() {
  if (pages_.leeway() == 0) return false;
  const Counted inside(inside_runtime_);
  const Address word = pages_.allocate(1);
  const bool is_ready = devices_(pages_.device())->accepts(buffer(word, 1));
  pages_.deallocate(word, 1);
  return is_ready;
}

void Blocks::release(Block& block) {
  drop_copy(block);
  block.activation.reset();
  const auto kept_alive = blocks_.extract(block.range.address);
  pages_.release(block.range);
}

void Blocks::bring_back(Block& block, bool with_values) {
  const Counted busy(block.busy);
  if (!block.range.mapped) pages_.map(block.range);
  block.awaits_overwrite = !block.is_filled && !with_values;
  if (block.is_filled || !with_values) return;
  if (block.copy == Copy::stored) {
    const Counted inside(inside_runtime_);
    const Counted restoring(restoring_);
    runtime_.restore(block.readers.front().tensor, buffer(block));
    pages_.note_own_use(block.range);
  } else if (block.copy == Copy::packed) {
    block.packed->restore(buffer(block));
    pages_.note_own_use(block.range);
    block.packed.reset();
    block.copy = Copy::none;
  } else if (block.copy == Copy::moved) {
    note_moved(block, false);
    block.parcel->fetch(std::array{part_of(block)});
    block.parcel->complete();
    pages_.note_own_use(block.range);
    // An activation's copy stays good until it is overwritten, and saves a second trip.
    if (!block.activation) {
      block.parcel.reset();
      block.copy = Copy::none;
    }
  }
  block.is_filled = true;
}

void Blocks::drop_copy(Block& block) {
  for (const Handle reader : std::exchange(block.readers, {})) runtime_.forget(reader);
  if (in_flight_.get() == &block) in_flight_.reset();
  block.parcel.reset();
  block.packed.reset();
  block.copy = Copy::none;
  block.is_filled = block.range.mapped;
  block.awaits_overwrite = false;
}

void Blocks::save(Block& block, std::span<const Reader> readers) {
  drop_copy(block);
  block.saved_for = block.activation->lifetime.key;
  const Tensor& tensor = block.activation->tensor;
  for (const Reader& reader : readers) {
    const TensorId known = block.readers.empty() ? 0 : block.readers.front().tensor;
    block.readers.push_back(
        runtime_.save(known, {tensor.size, tensor.type, tensor.type_name(), tensor.shape}));
    runtime_.label(block.readers.back(), reader);
  }
}

void Blocks::leave_alone(const Block& block, Reason reason) {
  runtime_.leave(block.readers.front().tensor, reason);
}

bool Blocks::may_store(const Block& block) const {
  if (runtime_.tiers().has_room(pages_.device())) return true;
  if (pages_.leeway() < block.range.size / 2) return false;  // For scratch, and then the copy.
  // Stored bytes alone can fill a device that has had room so far.
  if (!was_full_ && runtime_.ledger().held() < pages_.capacity() / crowding_divisor) return true;
  std::size_t within_reach = pages_.spare();
  std::size_t largest = 0;
  for (const auto& [address, each] : blocks_) {
    if (each->range.mapped && !each->pinned) within_reach += each->range.size;
    if (each->was_described) largest = std::max(largest, each->range.size);
  }
  return within_reach >= blocks_at_work * largest;
}

void Blocks::store(const BlockPtr& block) {
  const Counted busy(block->busy);
  finish_store();
  pages_.follow_uses(block->range);
  Verdict verdict{};
  {
    const Counted inside(inside_runtime_);
    verdict = runtime_.idle(block->readers.front().tensor, buffer(*block), false);
  }
  if (verdict == Verdict::wait) {
    block->copy = Copy::pending;
    in_flight_ = block;
  }
  pages_.note_own_use(block->range);
}

void Blocks::read_memory() {
  if (!has_limit_) return;
  const std::uint64_t used = pages_.capacity() - pages_.spare();
  const std::uint64_t room = runtime_.note_usage({used, used + pages_.take_recent_excess()});
  is_over_limit_ = unmapped_bytes() >= room;
}

void Blocks::make_fit() {
  if (!runtime_.has_to_fit()) return;
  if (runtime_.wants_usage()) read_memory();
  while (const TensorId tensor = runtime_.victim()) {
    const auto found = std::ranges::find_if(blocks_, [&](const auto& each) {
      return !each.second->readers.empty() && each.second->readers.front().tensor == tensor;
    });
    if (found == blocks_.end()) continue;
    const BlockPtr block = found->second;
    const bool has_moved_on = !block->activation || block->activation->lifetime.key != block->saved_for;
    const bool is_elsewhere = block->copy == Copy::moved || block->copy == Copy::packed;
    if (block->busy > 0 || block->pinned || is_elsewhere || has_moved_on) continue;
    bring_back(*block, true);
    block->copy = Copy::none;
    store(block);
    finish_store();
  }
}

void Blocks::finish_store() {
  const BlockPtr block = std::exchange(in_flight_, nullptr);
  if (!block) return;
  Verdict verdict{};
  {
    const Counted inside(inside_runtime_);
    verdict = runtime_.idle(block->readers.front().tensor, buffer(*block), true);
  }
  // The encoder has ended, so its source need not wait for the compaction.
  block->copy = verdict == Verdict::release ? Copy::stored : Copy::none;
  if (verdict == Verdict::release_values) drop_copy(*block);  // A mask would mislead an unforeseen reader.
  if (block->copy == Copy::stored) take_pages(*block);
}

void Blocks::take_pages(Block& block) {
  pages_.unmap(block.range);
  block.is_filled = false;
  if (block.copy == Copy::moved) note_moved(block, true);
  // This only tells the ledger.
  if (block.copy == Copy::stored && inside_runtime_ == 0)
    runtime_.idle(block.readers.front().tensor, buffer(block), true);
}

void Blocks::note_moved(const Block& block, bool is_away) {
  if (!block.readers.empty()) runtime_.note_moved(block.readers.front().tensor, is_away);
}

void Blocks::settle(std::uint64_t before_call) {
  if (in_flight_ && in_flight_->last_call < before_call) finish_store();
  while (!unneeded_.empty() && unneeded_.front()->last_call < before_call) {
    const BlockPtr block = std::move(unneeded_.front());
    unneeded_.pop_front();
    if (block->copy == Copy::stored && block->range.mapped && block->busy == 0 && !block->pinned)
      take_pages(*block);
  }
}

bool Blocks::make_room(Shortage shortage) {
  const bool is_full = shortage == Shortage::full_device;
  was_full_ |= is_full;
  if (in_flight_ && inside_runtime_ == 0) return finish_store(), true;
  // First what costs no copy, then what no call has used, then what cuDNN has described; each by its last
  // use.
  const auto rank = [](const Block& block) {
    return std::tuple(block.copy == Copy::none, block.last_call > 0, !block.was_described, block.last_call);
  };
  const bool can_move = runtime_.tiers().has_room(pages_.device());
  Block* victim = nullptr;
  for (const auto& [address, block] : blocks_) {
    if (!block->is_at_rest() || (block->copy == Copy::none && !(can_move && (is_full || block->holds_maps))))
      continue;
    if (victim == nullptr || rank(*block) < rank(*victim)) victim = block.get();
  }
  const auto warn = [&] {
    if (!is_full) return;
    report_.warn("pressure",
                 "the device is full, so buffers are moved to the host and back, which is exact but slow");
  };
  // Stored bytes are the smaller, and backward says when it will need them.
  if ((victim == nullptr || victim->copy == Copy::none) && inside_runtime_ == 0 && runtime_.give_back())
    return warn(), true;
  if (victim == nullptr) return false;
  // Even one that no call has used: a kernel may have written to it by an address that no hook saw.
  if (victim->copy == Copy::none) warn();
  return move(*victim);
}

std::size_t Blocks::unmapped_bytes() const {
  std::size_t bytes = 0;
  for (const auto& [address, block] : blocks_) bytes += block->range.mapped ? 0 : block->range.size;
  return bytes;
}

bool Blocks::pack(Block& block, std::size_t limit) {
  const Counted busy(block.busy);
  const Counted inside(inside_runtime_);
  Device& device = *devices_(pages_.device());
  if (!device.accepts(buffer(block))) return false;
  pages_.follow_uses(block.range);
  const Spec spec{.type = block.range.size % size_of(DType::bits32) == 0 ? DType::bits32 : DType::bits8};
  StoreResult result;
  try {
    result = device.store(spec, buffer(block), {.limit = limit});
    while (result.pending) result = std::exchange(result.pending, nullptr)->finish();
  } catch (const OutOfMemory&) {
    result = {};
  }
  pages_.note_own_use(block.range);
  if (!result.stored) return false;
  block.packed = std::move(result.stored);
  block.copy = Copy::packed;
  take_pages(block);
  return true;
}

bool Blocks::move(Block& block) {
  if (block.copy == Copy::none) {
    pages_.follow_uses(block.range);
    auto parcel =
        runtime_.tiers().send(std::array{part_of(block)}, *devices_(pages_.device()), buffer(block));
    if (!parcel) return false;
    parcel->complete();
    pages_.note_own_use(block.range);
    block.parcel = std::move(parcel);
    block.copy = Copy::moved;
  }
  take_pages(block);
  return true;
}

}  // namespace comet::tap
