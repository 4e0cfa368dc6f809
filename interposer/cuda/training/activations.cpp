#include "interposer/cuda/training/activations.hpp"

#include <string>
#include <vector>

#include "interposer/cuda/training/position.hpp"
#include "profiler/kernel_order.hpp"

namespace comet::tap {
namespace {

using Copy = Block::Copy;

Direction direction_of(const Operation& operation) {
  if (!operation.is_layer()) return Direction::neither;
  return operation.kind == Kind::forward ? Direction::forward : Direction::backward;
}

}  // namespace

void Activations::enter_layer(const Operation& operation) {
  std::vector<std::int64_t> operands;
  for (const Operand& operand : operation.operands) {
    operands.push_back(static_cast<std::int64_t>(operand.meaning));
    operands.push_back(static_cast<std::int64_t>(operand.tensor.type));
    operands.insert(operands.end(), operand.tensor.shape.begin(), operand.tensor.shape.end());
  }
  LayerCall call{.direction = direction_of(operation), .op = operation.name, .operands = operands};
  if (const Operand* weights = operation.find(Meaning::weights)) call.weights = weights->address;
  position.enter(call);
  learning_.note_call(call);
}

bool Activations::has_lossy_copy(const Block& block) const {
  const Record* record = block.copy == Copy::stored ? blocks_.record_of(block) : nullptr;
  return record != nullptr && record->choice.spec.encoding != Encoding::exact;
}

void Activations::note_use(Block& block, const Operation& operation, const Operand& operand) {
  if (!block.activation || operand.access == Access::query || operand.access == Access::overwrite) return;
  const Tensor& held = block.activation->tensor;
  const FieldUse use{.direction = direction_of(operation),
                     .op_name = operation.name,
                     .field_name = operation.public_name_of(operand),
                     .op = operation.op,
                     .field = operation.field_of(operand),
                     .is_same_tensor = operand.tensor.size == held.size && operand.tensor.type == held.type,
                     .may_write = operand.access != Access::read,
                     .is_kernel = operation.kind == Kind::launch};
  const auto outcome = order_.note_use(block.activation->lifetime, use, position, KernelOrder::position());
  if (outcome.has_ended) block.activation.reset();
  if (!outcome.was_expected && has_lossy_copy(block)) {
    report_.warn("reader",
                 std::string(operation.name) +
                     " used an activation that it had not used before, and got its values within the "
                     "bound; from now on they are kept for it");
  }
}

void Activations::end(Block& block) {
  if (block.activation) order_.end(block.activation->lifetime);
  block.activation.reset();
}

void Activations::begin(const BlockPtr& block, const Operation& operation, const Operand& operand) {
  const bool is_whole = operand.address == block->range.address && operand.tensor.size == block->range.size;
  if (!is_whole || !operand.is_activation()) return;
  end(*block);  // Another thread may have begun one since this call started.
  block->activation = {
      UseOrder::begin(operand.address, cudnn_name_of(operand.meaning), position, KernelOrder::position()),
      operand.tensor, operation.name};
  store_if_new(block);
}

void Activations::store_if_new(const BlockPtr& block) {
  if (!block->activation || !block->range.mapped || !block->is_filled) return;
  const Lifetime& lifetime = block->activation->lifetime;
  if (lifetime.uses.empty() && order_.is_known(lifetime)) store(block);
}

void Activations::store(const BlockPtr& block) {
  Activation& activation = *block->activation;
  const Tensor& tensor = activation.tensor;
  const ActivationFacts facts{std::string(activation.source) + " " + tensor.shape_text(), tensor.shape,
                              tensor.strides, block->holds_upload};
  blocks_.save(*block, order_.readers_of(activation.lifetime, facts, policy_));
  std::optional<Reason> reason =
      block->pinned ? Reason::other_use : order_.reason_to_leave(activation.lifetime);
  if (!reason && !blocks_.may_store(*block)) reason = Reason::device_full;
  if (reason) {
    blocks_.leave_alone(*block, *reason);
  } else if (block->busy == 0) {
    blocks_.store(block);
    order_.schedule_prefetch(activation.lifetime);
  }
  blocks_.make_fit();
}

void Activations::let_go_if_done(const BlockPtr& block) {
  if (block->activation && block->copy == Copy::stored &&
      order_.is_past_last_use(block->activation->lifetime))
    blocks_.let_go(block);
}

void Activations::prefetch() {
  while (const auto address = order_.next_prefetch(position)) {
    const BlockPtr block = blocks_.find(*address);
    if (!block || block->copy != Copy::stored) continue;
    try {
      blocks_.bring_back(*block, true);
    } catch (const OutOfMemory&) {
      return;  // There may be room when it is needed.
    }
  }
}

}  // namespace comet::tap
