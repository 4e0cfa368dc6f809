#include "interposer/cuda/training/tap.hpp"

#include <algorithm>
#include <string_view>

#include "profiler/kernel_order.hpp"

namespace comet::tap {
namespace {

using Copy = Block::Copy;

// Learning ends once the kernels' order has repeated, and the first step that stores has been audited too.
constexpr std::uint64_t least_learning_steps = 3;
constexpr std::uint64_t most_learning_steps = 8;
// A program that has made this many calls or launches with no backward pass may never have one.
constexpr std::uint64_t most_learning_calls = 20'000;
constexpr std::uint64_t most_learning_kernels = 1'000'000;
// Two steps teach a plan, and the first may have tried many algorithms. Inference is slowed for no longer.
constexpr std::uint64_t early_passes = 4;
// A layer's calls use its input and output again and again, within this many calls.
constexpr std::uint64_t idle_calls = 3;

thread_local Position position;

const char* field_of(const Use& use) {
  return use.site == 0 ? "source" : use.letter == 'a' ? "output" : use.letter == 'g' ? "gradient" : "input";
}

Reader reader_of(const Tensor& tensor, PlaceId place, Role role) {
  Reader reader{place, role};
  reader.channels = static_cast<std::uint64_t>(tensor.shape[1]);
  reader.channel_inner = static_cast<std::uint64_t>(std::max<std::int64_t>(tensor.strides[1], 1));
  reader.row_length = 1;
  for (std::size_t axis = 0; axis < tensor.shape.size(); ++axis) {
    if (tensor.strides[axis] == 1 && tensor.shape[axis] > 1)
      reader.row_length = static_cast<std::uint64_t>(tensor.shape[axis]);
  }
  return reader;
}

}  // namespace

bool Visit::holds(const Block& block) const {
  return std::any_of(touches.begin(), touches.end(),
                     [&](const Touch& touch) { return touch.block.get() == &block; }) ||
         (outer != nullptr && outer->holds(block));
}

bool Visit::needs_end() const { return !touches.empty() || operation.is_layer(); }

Tap::Tap(const Core::Locked& core, const Settings& settings)
    : settings_(settings),
      runtime_(core.runtime()),
      policy_(core.policy()),
      report_(core.report()),
      blocks_(core),
      sampling_(core, blocks_),
      passed_over_(core, settings) {}

bool Tap::is_learning() const {
  return !passive_ && !order_repeats_ && runtime_.ledger().totals().steps <= most_learning_steps &&
         calls_ < most_learning_calls && KernelOrder::position() < most_learning_kernels;
}

bool Tap::is_early() const {
  return !passive_ && settings_.method != Method::observe && calls_ < most_learning_calls &&
         std::max(passes_, runtime_.ledger().totals().steps) <= early_passes;
}

bool Tap::takes(std::size_t size) {
  if (passive_ || size < settings_.min_tensor_size || !blocks_.pages().serves(size)) return false;
  if (blocks_.pages().is_current(false)) return true;
  report_.warn("devices", "only the first device's primary context is served, so other memory is left alone");
  return false;
}

Address Tap::allocate(std::size_t size) {
  if (settings_.method == Method::observe || !takes(size)) return 0;
  const Pages::Scope scope(blocks_.pages());
  return blocks_.allocate(size, is_early());
}

void Tap::watch(Address address, std::size_t size) {
  if (settings_.method == Method::observe && takes(size)) blocks_.watch(address, size);
}

std::size_t Tap::owed() { return blocks_.pages().is_current(false) ? blocks_.unmapped_bytes() : 0; }

bool Tap::make_room() {
  if (passive_ || !blocks_.pages().is_current(false)) return false;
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
  end_span(*block, false);
  blocks_.release(*block);
  return is_own;
}

void Tap::enter_layer(const Operation& operation) {
  if (calls_ == 1) blocks_.prepare_codec();
  position.advance(operation);
  if (const Operand* own = operation.kind == Kind::forward ? operation.find('k') : nullptr) {
    if (first_weights_ == 0) first_weights_ = own->address;
    if (std::exchange(last_weights_, own->address) != own->address && own->address == first_weights_)
      ++passes_;
  }
  follow_phase(operation.kind);
  // The device has the last call to work on while the host waits for the one before.
  blocks_.settle(calls_++);
  if (is_early()) {
    park_idle_activations();
  } else {
    blocks_.commit();
  }
  if (operation.kind != Kind::backward) return;
  for (const Operand& operand : operation.operands) {
    const BlockPtr block = blocks_.find(operand.address);
    if (!block || block->range.size != operand.tensor.size) {
      passed_over_.note(operation, operand, Reason::unsupported);
    } else if (!block->span && block->readers.empty()) {
      passed_over_.note(operation, operand, Reason::other_use);  // Something has written to it since forward.
    }
  }
}

/// Nothing is known of their readers yet, so they go to the host exactly, oldest first.
void Tap::park_idle_activations() {
  std::vector<Block*> idle;
  std::uint64_t on_device = 0;
  for (const auto& [address, block] : blocks_.all()) {
    if (!block->span || !block->range.mapped) continue;
    on_device += block->range.size;
    if (block->last_call + idle_calls <= calls_ && block->busy == 0 && !block->pinned &&
        !block->was_launched_on && block->readers.empty())
      idle.push_back(block.get());
  }
  std::ranges::sort(idle, {}, [](const Block* block) { return block->last_call; });
  for (Block* block : idle) {
    const std::size_t growth = block->range.size - block->host_copy.size();
    if (on_device <= runtime_.budget() || growth > blocks_.room_on_host()) return;
    blocks_.move_to_host(*block);
    on_device -= block->range.size;
  }
}

void Tap::follow_phase(Kind kind) {
  if (kind == Kind::forward && in_backward_) end_backward();
  if (kind != Kind::backward || std::exchange(in_backward_, true)) return;
  blocks_.settle(UINT64_MAX);
  report_.open();
  runtime_.ledger().note_device_peak(blocks_.pages().peak());
  passed_over_.begin_backward();
  blocks_.meet_budget();
  runtime_.begin_backward();
  sampling_.begin_backward();
}

void Tap::end_backward() {
  in_backward_ = false;
  sampling_.end_backward();
  passed_over_.end_backward();
  Ledger& ledger = runtime_.ledger();
  KernelLog kernels = KernelOrder::end_step();
  order_repeats_ |= kernels.period > 0 && ledger.totals().steps >= least_learning_steps;
  if (ledger.detailed() && kernels.launches > 0) ledger.describe(std::move(kernels));
  runtime_.end_backward();
  std::erase_if(prefetches_, [](const auto& each) {
    const BlockPtr block = each.second.lock();
    return !block || !block->span || !block->span->uses.empty();
  });
}

void Tap::begin(Visit& visit) {
  const Operation& operation = visit.operation;
  std::vector<Visit::Touch> touches;
  for (const Operand& operand : operation.operands) {
    const BlockPtr block = blocks_.find(operand.address);
    if (!block || (visit.outer != nullptr && visit.outer->holds(*block))) continue;
    auto touch =
        std::find_if(touches.begin(), touches.end(), [&](const auto& each) { return each.block == block; });
    if (touch == touches.end()) touch = touches.insert(touch, {block});
    touch->operands.push_back(&operand);
    touch->is_query &= operand.access == Access::query;
    touch->changes |= operand.access != Access::read && operand.access != Access::query;
    touch->replaces &= operand.access == Access::overwrite && operand.address == block->range.address &&
                       operand.extent == block->range.size;
  }
  // Such a kernel may reach a buffer by an address that no hook has seen.
  const bool is_blind = operation.kind == Kind::launch && visit.outer == nullptr;
  if (touches.empty() && !operation.is_layer() && !(is_blind && blocks_.has_lazy())) return;
  Pages& pages = blocks_.pages();
  if (!pages.is_current(true)) {
    if (!touches.empty()) stop("another context uses its memory");
    return;
  }
  const Pages::Scope scope(pages);
  visit.touches = std::move(touches);
  for (const auto& touch : visit.touches) ++touch.block->busy;
  for (const auto& touch : visit.touches) {
    // An unforeseen use: the store in flight is given up, and the values are still in place.
    if (touch.block->copy == Copy::pending) blocks_.drop_copy(*touch.block);
  }
  if (operation.is_layer() && !passive_) enter_layer(operation);
  for (const auto& touch : visit.touches) {
    blocks_.bring_back(*touch.block, !touch.replaces);
    if (!touch.is_query) pages.follow_own_use(touch.block->range, operation.stream);
    touch.block->last_call = calls_;
    touch.block->was_launched_on |= operation.kind == Kind::launch;
    const bool was_pinned = touch.block->pinned;
    note(operation, touch);
    if (touch.block->pinned && !was_pinned) pages.wait();  // Its later uses cannot be made to wait.
  }
  if (is_blind) blocks_.commit();
  if (operation.kind == Kind::backward && !passive_ && sampling_.is_on())
    visit.sampled = sampling_.before(operation);
}

/// Adds a call to what is known of a block's present values.
void Tap::note(const Operation& operation, const Visit::Touch& touch) {
  Block& block = *touch.block;
  for (const Operand* operand : touch.operands) {
    block.pinned |= operand->access == Access::pin;
    block.was_described |= operand->tensor.size > 0;
    if (operand->letter == 'x' && operand->tensor.size > 0 && operand->address != block.range.address) {
      report_.warn("pool",
                   "an allocation that holds many tensors, such as a framework's pool, is left alone");
    }
    if (!block.span || operand->access == Access::query || operand->access == Access::overwrite) continue;
    const Use use = block.span->add(position, operation, *operand);
    const Plan* plan = order_.plan(*block.span);
    const Record* record = block.copy == Copy::stored ? blocks_.record_of(block) : nullptr;
    if (record != nullptr && record->choice.spec.encoding != Encoding::exact &&
        !(plan && plan->expects(use))) {
      report_.warn("reader",
                   std::string(operation.name) +
                       " used an activation that it had not used before, and got its values within the "
                       "bound; from now on they are kept for it");
    }
    if (operand->access != Access::read || operation.kind == Kind::forward) end_span(block, true);
  }
}

void Tap::end_span(Block& block, bool used_on) {
  if (block.span) order_.learn(*block.span, used_on);
  block.span.reset();
}

/// As opposed to an activation. A copy in two or three dimensions does not show its direction.
bool Tap::copies_data(const Operation& operation) const {
  if (!std::string_view(operation.name).starts_with("cuMemcpy")) return false;
  const Operand* source = operation.find(operation.find('t') != nullptr ? 't' : 'r');
  const BlockPtr block = source != nullptr ? blocks_.find(source->address) : nullptr;
  return !block || block->holds_upload;
}

void Tap::end(Visit& visit, bool succeeded) {
  for (const auto& touch : visit.touches) --touch.block->busy;
  if (!blocks_.pages().is_current(true)) return;
  const Pages::Scope scope(blocks_.pages());
  // First what the values' safety rests on, as it must not be skipped by a failure of the rest.
  for (const auto& touch : visit.touches) {
    if (touch.changes && (succeeded || !touch.replaces)) {
      if (touch.replaces || touch.block->is_filled) blocks_.drop_copy(*touch.block);
      end_span(*touch.block, false);
      if (touch.replaces) touch.block->holds_upload = false;
      touch.block->holds_upload |= copies_data(visit.operation);
    }
  }
  for (const auto& touch : visit.touches) {
    if (touch.is_query || !touch.block->range.mapped) continue;  // The program may have freed it meanwhile.
    if (!succeeded) blocks_.bring_back(*touch.block, true);
    try {
      blocks_.pages().note_use(touch.block->range, visit.operation.stream);
    } catch (const cuda::DriverError&) {
      touch.block->pinned = true;  // Nothing tells when this use ends.
    }
  }
  if (!succeeded || passive_) return;
  if (visit.sampled && sampling_.is_on()) {
    std::deque<Counted> busy;
    for (const auto& touch : visit.touches) busy.emplace_back(touch.block->busy);
    sampling_.after(visit.operation, position.site, *visit.sampled);
  }
  for (const auto& touch : visit.touches) after(visit.operation, touch);
  if (visit.operation.is_layer()) prefetch();
}

void Tap::after(const Operation& operation, const Visit::Touch& touch) {
  Block& block = *touch.block;
  if (operation.kind == Kind::forward) {
    const Operand& last = *touch.operands.back();
    const bool is_whole = last.address == block.range.address && last.tensor.size == block.range.size;
    if (!is_whole || (last.letter != 'x' && last.letter != 'y')) return;
    block.span.emplace(position, operation, last);
    if (Plan* plan = order_.plan(*block.span); plan && block.range.mapped && block.is_filled)
      store(touch.block, *plan);
  } else if (block.span && block.copy == Copy::stored) {
    const Plan* plan = order_.plan(*block.span);
    if (plan != nullptr && block.span->uses.size() >= plan->uses.size()) blocks_.let_go(touch.block);
  }
}

void Tap::store(const BlockPtr& block, Plan& plan) {
  // Without a reader of its values it would become a mask, which an unforeseen reader could make no use of.
  const bool needs_values = std::any_of(plan.readers.begin(), plan.readers.end(), [](const Use& use) {
    return use.role != Role::interval && use.role != Role::shape;
  });
  if (plan.number == 0) plan.number = ++activations_;
  std::vector<Reader> readers;
  for (const Use& use : plan.readers) {
    const Role role = needs_values && !block->holds_upload ? use.role : Role::delicate;
    if (plan.places.size() == readers.size()) {
      const std::string source = std::string(block->span->op) + " " + block->span->tensor.shape_text();
      plan.places.push_back(
          policy_.add({"activation." + std::to_string(plan.number), source, use.op, field_of(use), role}));
    }
    readers.push_back(reader_of(block->span->tensor, plan.places[readers.size()], role));
  }
  blocks_.save(*block, readers);
  if (const auto reason = objection(*block, plan)) {
    blocks_.leave_alone(*block, *reason);
  } else if (block->busy == 0) {
    blocks_.store(block);
    prefetches_.emplace(plan.prefetch_after, block);
  }
  blocks_.meet_budget();
}

std::optional<Reason> Tap::objection(const Block& block, const Plan& plan) const {
  if (plan.left_alone || block.pinned) return Reason::other_use;
  if (!plan.is_long_lived()) return Reason::short_lived;
  return blocks_.may_store() ? std::nullopt : std::optional(Reason::device_full);
}

void Tap::prefetch() {
  while (const auto due = prefetches_.extract(position.site)) {
    const BlockPtr block = due.mapped().lock();
    if (!block || block->copy != Copy::stored || !block->span || !block->span->uses.empty()) continue;
    try {
      blocks_.bring_back(*block, true);
    } catch (const OutOfMemory&) {
      return;  // There may be room when it is needed.
    }
  }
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

void Tap::share_with_peer() {
  stop("peer access was enabled");
  for (const auto& [address, block] : blocks_.all()) blocks_.pages().grant_to_caller(block->range);
}

void Tap::abandon(int device) {
  if (device != blocks_.pages().device() || std::exchange(abandoned_, true)) return;
  passive_ = stopped_ = true;
  const Pages::Scope scope(blocks_.pages());
  blocks_.pages().wait_for_device();
  while (!blocks_.all().empty()) blocks_.release(*blocks_.all().begin()->second);
  blocks_.pages().yield();
}

void Tap::close() {
  passive_ = true;
  if (in_backward_) end_backward();
  report_.close(runtime_.ledger().totals());
}

}  // namespace comet::tap
