// Learns from the order of calls and kernels what becomes of each forward activation.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "interposer/cuda/calls/operation.hpp"

namespace comet::tap {

/// Names a call within a step, and is the same in the next step even if the activations lie elsewhere.
using Site = std::uint64_t;

/// Where one thread is in its network. A layer is known by the address of its weights, and a call without
/// weights by its distance from the last that had some. So a validation pass, another batch size or a second
/// model gives new sites, and disturbs none.
struct Position {
  Site site = 0, previous = 0;
  Address weights = 0;
  std::uint64_t since_weights = 0;
  std::uint64_t calls = 0;

  /// For a forward or backward call.
  void advance(const Operation& operation);
};

struct Use {
  Site site = 0;  ///< 0 for a call that is not part of backward.
  const char* op = "";
  char letter = 0;
  Role role = Role::opaque;

  bool operator==(const Use&) const = default;
};

/// In cuDNN's forward and backward calls, and in kernels of any origin.
struct Distance {
  std::uint64_t calls = 0, kernels = 0;
};

/// A buffer's values, from a forward call that described them until they are overwritten or freed.
struct Span {
  Site key = 0;    ///< Of that call and operand.
  const char* op;  ///< That call's name.
  Tensor tensor;
  Distance start, gap;  ///< When it began, and how long until the first use.
  Site before_use = 0;
  std::vector<Use> uses;

  Span(const Position& position, const Operation& operation, const Operand& operand);
  /// Returns what it added.
  Use add(const Position& position, const Operation& operation, const Operand& operand);
};

/// What earlier spans of one key have shown.
struct Plan {
  std::size_t number = 0;       ///< Counts the activations that backward reads, in the order of forward.
  std::vector<Use> uses;        ///< Of the last span.
  std::vector<Use> readers;     ///< Of all spans: a reader that came once may come again.
  std::vector<PlaceId> places;  ///< For the first so many readers.
  unsigned repeats = 0;
  bool left_alone = false;  ///< Code that is not understood, or a later forward call, has used it.
  Distance gap;
  Site prefetch_after = 0;

  [[nodiscard]] bool is_long_lived() const;
  [[nodiscard]] bool expects(const Use& use) const;
};

/// Not thread-safe.
class Order {
 public:
  /// `used_on` says that the values did not die, but went to a use that storing cannot allow for.
  void learn(const Span& span, bool used_on);
  /// Null unless backward has read this activation, the same way twice in a row.
  [[nodiscard]] Plan* plan(const Span& span);

 private:
  std::map<Site, Plan> plans_;
};

}  // namespace comet::tap
