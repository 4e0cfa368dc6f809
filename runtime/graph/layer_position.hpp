// Names the calls of a step, for a tap that sees layers being called and has no graph of them.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

namespace comet {

/// Names a call within a step, and is the same in the next step even if the activations lie elsewhere.
using Site = std::uint64_t;

/// The pass that a call belongs to. Copies, and kernels that are not understood, belong to neither.
enum class Direction : std::uint8_t { neither, forward, backward };

/// A forward or backward call of a layer.
struct LayerCall {
  Direction direction = Direction::forward;
  std::string_view op;
  std::optional<std::uint64_t> weights;    ///< Their address, if the call is given any.
  std::span<const std::int64_t> operands;  ///< Any numbers that tell their fields, types and shapes.
};

/// Where one thread is in its network. A layer is known by the address of its weights, and a call without
/// weights by its distance from the last that had some. So a validation pass, another batch size or a second
/// model gives new sites, and disturbs none.
class LayerPosition {
 public:
  void enter(const LayerCall& call);

  /// Any call that uses one of the tap's buffers, such as a kernel or a copy. For a layer's, after `enter`.
  void enter_use(std::string_view name);

  /// The site of the latest call, and that of the call before it.
  [[nodiscard]] Site current() const { return current_; }
  [[nodiscard]] Site previous() const { return previous_; }
  /// Names one field of the latest call.
  [[nodiscard]] Site of_field(std::string_view field) const;
  [[nodiscard]] std::uint64_t calls() const { return calls_; }
  [[nodiscard]] Direction direction() const { return direction_; }

  /// The site of the latest use, and that of the use before it. Each goes by its distance from the latest
  /// call.
  [[nodiscard]] Site current_use() const { return current_use_; }
  [[nodiscard]] Site previous_use() const { return previous_use_; }
  /// Names one of the latest use's buffers.
  [[nodiscard]] Site of_buffer(std::size_t index) const;

 private:
  Site current_ = 0, previous_ = 0;
  std::uint64_t latest_weights_ = 0;
  std::uint64_t calls_since_weights_ = 0;
  std::uint64_t calls_ = 0;
  Direction direction_ = Direction::neither;
  Site current_use_ = 0, previous_use_ = 0;
  std::uint64_t uses_since_call_ = 0;
};

}  // namespace comet
