#include "interposer/cuda/training/tap.hpp"

#include <algorithm>
#include <string_view>

#include "interposer/cuda/training/position.hpp"
#include "profiler/kernel_order.hpp"

namespace comet::tap {

using Copy = Block::Copy;

bool Visit::holds(const Block& block) const {
  return std::any_of(touches.begin(), touches.end(),
                     [&](const Touch& touch) { return touch.block.get() == &block; }) ||
         (outer != nullptr && outer->holds(block));
}

bool Visit::needs_end() const { return !touches.empty() || operation.is_layer(); }

Tap::Tap(const Core::Locked& core, const Settings& settings)
    : settings_(settings),
      runtime_(core.runtime()),
      report_(core.report()),
      blocks_(core, settings),
      activations_(core, blocks_, learning_),
      rests_(core, settings, blocks_, learning_),
      sampling_(core, blocks_),
      passed_over_(core, settings) {}

bool Tap::is_learning() const {
  return !passive_ && learning_.needs_kernels(runtime_.ledger().totals().steps, KernelOrder::position());
}

bool Tap::is_early() const {
  return !passive_ && settings_.method != Method::observe &&
         learning_.is_early(runtime_.ledger().totals().steps);
}

bool Tap::takes(std::size_t size) {
  if (passive_ || size < settings_.min_tensor_size || !blocks_.pages().serves(size)) return false;
  if (blocks_.pages().is_current(false)) return true;
  report_.warn("devices", "only the first device's primary context is served, so other memory is left alone");
  return false;
}

Address Tap::allocate(std::size_t size, CUstream_st* stream) {
  if (settings_.method == Method::observe || !takes(size)) return 0;
  if (stream != nullptr && !blocks_.pages().owns(stream))
    return 0;  // The memory is to be on the stream's device.
  const Pages::Scope scope(blocks_.pages());
  return blocks_.allocate(size, is_early());
}

void Tap::watch(Address address, std::size_t size) {
  if (settings_.method == Method::observe && takes(size)) blocks_.watch(address, size);
}

std::size_t Tap::owed() { return blocks_.pages().is_current(false) ? blocks_.unmapped_bytes() : 0; }

bool Tap::make_room(std::size_t size) {
  if (passive_ || !blocks_.pages().is_current(false) || !blocks_.pages().could_spare(size)) return false;
  const Pages::Scope scope(blocks_.pages());
  return blocks_.pages().yield();
}

bool Tap::release(Address address, std::optional<CUstream_st*> stream) {
  const BlockPtr block = blocks_.find(address);
  if (!block || block->range.address != address) return false;
  Pages& pages = blocks_.pages();
  const bool is_own = !block->range.is_drivers;
  if (is_own && stream) pages.wait(*stream);
  const Pages::Scope scope(pages);
  if (is_own && !stream) pages.wait_for_device();
  activations_.end(*block);
  rests_.forget(*block);
  blocks_.release(*block);
  return is_own;
}

void Tap::enter_layer(const Operation& operation) {
  if (!is_codec_prepared_ && (is_early() || learning_.awaits_first_call()))
    is_codec_prepared_ = blocks_.prepare_codec();
  const std::uint64_t previous_call = learning_.now();
  activations_.enter_layer(operation);
  if (operation.kind == Kind::forward && in_backward_) end_backward();
  if (operation.kind == Kind::backward && !in_backward_) begin_backward();
  // The device has the last call to work on while the host waits for the one before.
  blocks_.settle(previous_call);
  if (is_early()) {
    rests_.park_idle();
  } else {
    blocks_.commit();
  }
  if (operation.kind == Kind::backward) note_passed_over(operation);
}

void Tap::enter_use(const Operation& operation) {
  rests_.enter_use(operation.name);
  learning_.note_use();
  if (learning_.awaits_first_call() && is_early()) rests_.park_idle();
}

void Tap::note_passed_over(const Operation& operation) {
  for (const Operand& operand : operation.operands) {
    const BlockPtr block = blocks_.find(operand.address);
    if (!block || block->range.size != operand.tensor.size) {
      passed_over_.note(operation, operand, Reason::unsupported);
    } else if (!block->activation && block->readers.empty()) {
      passed_over_.note(operation, operand, Reason::other_use);  // Something has written to it since forward.
    }
  }
}

void Tap::begin_backward() {
  in_backward_ = true;
  blocks_.settle(UINT64_MAX);
  report_.open();
  runtime_.ledger().note_device_peak(blocks_.pages().peak());
  passed_over_.begin_backward();
  blocks_.make_fit();
  blocks_.read_memory();
  runtime_.begin_backward();
  sampling_.begin_backward();
}

void Tap::end_backward() {
  in_backward_ = false;
  sampling_.end_backward();
  passed_over_.end_backward();
  Ledger& ledger = runtime_.ledger();
  KernelLog kernels = KernelOrder::end_step();
  if (kernels.period > 0) learning_.note_repeating_kernels(ledger.totals().steps);
  if (ledger.detailed() && kernels.launches > 0) ledger.describe(std::move(kernels));
  if (!passive_) blocks_.read_memory();
  runtime_.end_backward();
}

std::vector<Visit::Touch> Tap::touches_of(const Visit& visit) const {
  std::vector<Visit::Touch> touches;
  for (const Operand& operand : visit.operation.operands) {
    const BlockPtr block = blocks_.find(operand.address);
    if (!block || (visit.outer != nullptr && visit.outer->holds(*block))) continue;
    auto touch = std::ranges::find(touches, block, &Visit::Touch::block);
    if (touch == touches.end()) touch = touches.insert(touch, {block});
    touch->operands.push_back(&operand);
    touch->is_query &= operand.access == Access::query;
    touch->changes |= operand.access != Access::read && operand.access != Access::query;
    touch->replaces &= operand.access == Access::overwrite && operand.address == block->range.address &&
                       operand.extent == block->range.size;
  }
  return touches;
}

/// Whether a kernel may reach a buffer by an address that no hook has seen. One that is given nothing but
/// feature maps does not.
bool Tap::may_follow_table(const Operation& launch) const {
  constexpr Address largest_count = UINT32_MAX;
  bool has_maps = false;
  for (const Operand& operand : launch.operands) {
    const BlockPtr block = blocks_.find(operand.address);
    if (block ? !block->holds_maps : operand.address > largest_count) return true;
    has_maps |= block != nullptr;
  }
  return !has_maps;
}

void Tap::sample(const std::function<void()>& work) {
  try {
    work();
  } catch (const OutOfMemory&) {
    sampling_.give_up();
  }
}

bool Tap::begin(Visit& visit) {
  const Operation& operation = visit.operation;
  std::vector<Visit::Touch> touches = touches_of(visit);
  const bool needs_all_pages = operation.kind == Kind::launch && visit.outer == nullptr &&
                               blocks_.has_lazy() && may_follow_table(operation);
  if (touches.empty() && !operation.is_layer() && !needs_all_pages) return true;
  if (!blocks_.pages().is_current(true)) {
    if (!touches.empty()) stop("another context uses its memory");
    return true;
  }
  const Pages::Scope scope(blocks_.pages());
  visit.touches = std::move(touches);
  for (const auto& touch : visit.touches) ++touch.block->busy;
  for (const auto& touch : visit.touches) {
    // An unforeseen use: the store in flight is given up, and the values are still in place.
    if (touch.block->copy == Copy::pending) blocks_.drop_copy(*touch.block);
  }
  if (operation.is_layer() && !passive_) enter_layer(operation);
  if (visit.needs_end() && !passive_) enter_use(operation);
  try {
    for (const auto& touch : visit.touches) prepare(operation, touch);
  } catch (const OutOfMemory&) {
    return false;  // The program may go on with a smaller batch.
  }
  if (needs_all_pages) blocks_.commit();
  if (operation.kind == Kind::backward && !passive_ && sampling_.is_on())
    sample([&] { visit.sampled = sampling_.before(operation); });
  return true;
}

void Tap::prepare(const Operation& operation, const Visit::Touch& touch) {
  Block& block = *touch.block;
  blocks_.bring_back(block, !touch.replaces);
  if (!touch.is_query) blocks_.pages().follow_own_use(block.range, operation.stream);
  block.was_only_filled = block.last_call == 0 && touch.replaces && !operation.is_layer();
  block.last_call = learning_.now();
  rests_.end(block, !touch.replaces);
  const bool was_pinned = block.pinned;
  for (const Operand* operand : touch.operands) {
    const bool is_described = operand->tensor.size > 0;
    block.pinned |= operand->access == Access::pin;
    block.was_described |= is_described;
    block.holds_maps |= operand->is_feature_map() && operand->tensor.size == block.range.size;
    block.holds_weights |=
        operand->meaning == Meaning::weights || operand->meaning == Meaning::weight_gradient;
    const bool is_forward_input = operation.kind == Kind::forward && operand->meaning == Meaning::input;
    if (is_forward_input && is_described && operand->address != block.range.address) {
      report_.warn("pool",
                   "an allocation that holds many tensors, such as a framework's pool, is left alone");
    }
    // A kernel may be given one buffer many times, and is still one reader.
    if (operation.kind != Kind::launch || operand == touch.operands.front())
      activations_.note_use(block, operation, *operand);
  }
  if (block.pinned && !was_pinned) blocks_.pages().wait();  // Its later uses cannot be made to wait.
}

void Tap::end(Visit& visit, bool succeeded) {
  for (const auto& touch : visit.touches) --touch.block->busy;
  if (!blocks_.pages().is_current(true)) return;
  const Pages::Scope scope(blocks_.pages());
  // First what the values' safety rests on, as it must not be skipped by a failure of the rest.
  note_changes(visit, succeeded);
  note_queued_work(visit, succeeded);
  if (!succeeded || passive_) return;
  const Operation& operation = visit.operation;
  if (visit.sampled && sampling_.is_on()) {
    std::deque<Counted> busy;
    for (const auto& touch : visit.touches) busy.emplace_back(touch.block->busy);
    sample([&] { sampling_.after(operation, position.current(), *visit.sampled); });
  }
  for (const auto& touch : visit.touches) {
    if (operation.kind == Kind::forward) {
      activations_.begin(touch.block, operation, *touch.operands.back());
    } else if (operation.kind == Kind::launch) {
      activations_.store_if_new(touch.block);
    } else {
      activations_.let_go_if_done(touch.block);
    }
  }
  for (std::size_t index = 0; index < visit.touches.size(); ++index)
    rests_.begin(visit.touches[index].block, index);
  if (operation.is_layer()) activations_.prefetch();
  rests_.prefetch();
}

/// Gives up the copies of values that the call may have changed.
void Tap::note_changes(const Visit& visit, bool succeeded) {
  for (const auto& touch : visit.touches) {
    if (!touch.changes || (touch.replaces && !succeeded)) continue;
    Block& block = *touch.block;
    if (touch.replaces || block.is_filled) blocks_.drop_copy(block);
    const bool is_kernel = visit.operation.kind == Kind::launch;
    if (!is_kernel) activations_.end(block);  // The order of use has dealt with a kernel.
    if (touch.replaces || is_kernel) block.holds_upload = false;
    block.holds_upload |= copies_data(visit.operation);
  }
}

/// Marks the call's end on its stream, so that no block loses its pages before then.
void Tap::note_queued_work(const Visit& visit, bool succeeded) {
  for (const auto& touch : visit.touches) {
    if (touch.is_query || !touch.block->range.mapped) continue;  // The program may have freed it meanwhile.
    if (!succeeded) blocks_.bring_back(*touch.block, true);
    try {
      blocks_.pages().note_use(touch.block->range, visit.operation.stream);
    } catch (const cuda::DriverError&) {
      touch.block->pinned = true;  // Nothing tells when this use ends.
    }
  }
}

/// As opposed to an activation. A copy in two or three dimensions does not show its direction.
bool Tap::copies_data(const Operation& operation) const {
  if (!std::string_view(operation.name).starts_with("cuMemcpy")) return false;
  const Operand* source = operation.find(Meaning::uploaded);
  if (source == nullptr) source = operation.find(Meaning::read);
  const BlockPtr block = source != nullptr ? blocks_.find(source->address) : nullptr;
  return !block || block->holds_upload;
}

void Tap::stop(const std::string& reason) {
  if (stopped_) return;
  passive_ = true;
  report_.open();
  report_.warn("stop", "nothing is compressed from now on: " + reason);
  const Pages::Scope scope(blocks_.pages());
  for (const auto& [address, block] : blocks_.all()) block->pinned = true;
  for (const auto& [address, block] : blocks_.all()) {
    if (block->copy == Copy::pending) blocks_.drop_copy(*block);
  }
  for (const auto& [address, block] : blocks_.all()) {
    if (block->awaits_overwrite) continue;
    blocks_.bring_back(*block, true);
    blocks_.drop_copy(*block);
  }
  blocks_.pages().wait();
  stopped_ = true;
}

void Tap::share_with_peers(std::span<const nvidia::Grant> grants) {
  stop("peer access was enabled");
  for (const auto& [address, block] : blocks_.all()) blocks_.pages().grant(block->range, grants);
}

void Tap::abandon(int device) {
  if (device != blocks_.pages().device() || std::exchange(abandoned_, true)) return;
  passive_ = stopped_ = true;
  const Pages::Scope scope(blocks_.pages());
  blocks_.pages().wait_for_device();
  if (in_backward_) end_backward();  // By the exit, its events will be gone.
  while (!blocks_.all().empty()) blocks_.release(*blocks_.all().begin()->second);
  blocks_.pages().yield();
}

void Tap::close() {
  passive_ = true;
  if (in_backward_) end_backward();
  runtime_.warn_of_missed_limit();
  report_.close(runtime_.ledger().totals());
}

}  // namespace comet::tap
