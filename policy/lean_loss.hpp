// Decides when cross-entropy is computed a block of rows at a time, and what it then keeps for backward.
//
// A framework's own holds the logits and their log-softmax in forward, and in backward the log-softmax and
// two gradients. With a large vocabulary each of them can be larger than all else that a step stores.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "config/settings.hpp"
#include "policy/policy.hpp"

namespace comet {

/// A loss over a matrix of logits, with one class as the target of each row.
struct LossFacts {
  std::uint64_t rows = 0, classes = 0;
  std::size_t value_size = 0;
  bool has_class_weights = false, smooths_labels = false;
  bool is_queued = false;  ///< Whether its device works behind the host, as a GPU does.
};

/// Whether the policy allows a lean loss at all.
bool allows_lean_loss(const Settings& settings);
/// A quick test that rules most losses out.
bool may_be_lean(std::uint64_t logits_bytes);
/// Absent if the loss is to be left as it is.
std::optional<std::uint64_t> rows_in_loss_block(const LossFacts& loss);

/// How backward reads the probabilities of the classes other than the target: times the loss's gradient.
inline constexpr Role probabilities_role = Role::product;

/// Whether the loss stores those, given what the policy would choose for a block of them. If not, it keeps
/// the logits themselves, and the gradient keeps its bits. `is_pass_lossy` says whether the planner has
/// stored another tensor of this pass with loss.
bool stores_probabilities(const Settings& settings, const Choice& choice, std::uint64_t block_bytes,
                          bool is_pass_lossy);

}  // namespace comet
