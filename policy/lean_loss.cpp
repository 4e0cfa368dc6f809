#include "policy/lean_loss.hpp"

#include <algorithm>

namespace comet {
namespace {

// With fewer, the few numbers that are kept for each row would eat the gain.
constexpr std::uint64_t fewest_classes = 256;
// A GPU's kernel sums a row in an order that depends on the row's alignment, which blocks of a multiple of
// this many rows keep.
constexpr std::uint64_t row_multiple = 8;
// Backward holds three blocks beside the gradient. On a GPU each block also costs the host its launches.
constexpr std::uint64_t host_blocks = 32, queued_blocks = 16, fewest_blocks = 4;
constexpr std::uint64_t smallest_host_block = std::uint64_t{256} << 10;
constexpr std::uint64_t smallest_queued_block = std::uint64_t{1} << 20;
// Class weights need a scratch matrix of rows by rows.
constexpr std::uint64_t classes_per_weighted_row = 4;

}  // namespace

bool allows_lean_loss(const Settings& settings) {
  return settings.recompute != Recompute::none && settings.method != Method::observe;
}

bool may_be_lean(std::uint64_t logits_bytes) { return logits_bytes >= fewest_blocks * smallest_host_block; }

std::optional<std::uint64_t> rows_in_loss_block(const LossFacts& loss) {
  const std::uint64_t row_bytes = loss.classes * loss.value_size;
  // Smoothing sums over all classes, in an order that blocks could change.
  if (loss.smooths_labels || loss.classes < fewest_classes || !may_be_lean(loss.rows * row_bytes)) return {};
  if (loss.has_class_weights && classes_per_weighted_row * loss.rows > loss.classes) return {};
  const std::uint64_t smallest_block = loss.is_queued ? smallest_queued_block : smallest_host_block;
  const std::uint64_t wanted =
      std::max(loss.rows / (loss.is_queued ? queued_blocks : host_blocks), smallest_block / row_bytes);
  const std::uint64_t rows = std::max(wanted / row_multiple, std::uint64_t{1}) * row_multiple;
  return fewest_blocks * rows <= loss.rows ? std::optional(rows) : std::nullopt;
}

bool stores_probabilities(const Settings& settings, const Choice& choice, std::uint64_t block_bytes,
                          bool is_pass_lossy) {
  // A limit or a budget that has room promises exact gradients, and a rule's bound was meant for
  // log-probabilities.
  const bool has_to_fit = settings.memory_limit.is_set() || settings.memory_budget.is_set();
  return settings.method == Method::automatic && (is_pass_lossy || !has_to_fit) &&
         choice.ground == Ground::method && choice.spec.encoding != Encoding::exact &&
         block_bytes >= settings.min_tensor_size;
}

}  // namespace comet
