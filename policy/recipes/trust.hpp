// When a recipe may stand in for a tensor, and how closely it is checked.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "policy/place.hpp"
#include "policy/recipes/recipe.hpp"

namespace comet {

/// What a recipe asks of the saved tensors that it reads: the error that they may have is its result's error
/// too.
///
/// `readers` are the result's. Absent if it had better be stored. `is_exact` says that the sources lose
/// nothing anyway, and `keeps_signs` that a mask of the result's positive values is stored.
///
/// A sample would have to run a whole block again for each of its tensors. So what a block is computed from
/// gets the small, fixed error of a checkpoint's input. A light convolution, or any one before a batch
/// norm, is sampled all the same.
std::optional<Reader> reader_of_sources(std::span<const Reader> readers, bool is_exact,
                                        RecipeKind kind = RecipeKind::cheap, bool keeps_signs = false);

/// Whether a reader needs more than a mask or a shape.
bool needs_values(const Reader& reader);

/// A few values of a tensor that a costly recipe stands in for are kept, and compared with what that gives in
/// backward. From a checkpoint's input, it is off by far less than this share of their norm.
inline constexpr std::int64_t witness_values = 512;
inline constexpr double witness_tolerance = 0.5;

/// A lossy policy tries a new recipe on sources that are off by this share of their rows' mean magnitude. Its
/// amplification is the share by which the result is off, over that one.
inline constexpr double trial_error = 1.0 / 16;
inline constexpr double most_amplification = 8;

/// The recipes that follow from a tensor, each on the result of the last.
struct RecipeChain {
  int length = 0;
  double amplification = 1;  ///< Of that tensor's error, at the worst of their results.

  /// With one more recipe before them, which multiplies its sources' error by `factor`.
  [[nodiscard]] RecipeChain after(double factor) const { return {length + 1, factor * amplification}; }
  /// A written-out GELU with dropout takes four.
  [[nodiscard]] bool is_bearable() const { return length <= 4 && amplification <= most_amplification; }
};

/// The least that a check of a few rows compares.
inline constexpr std::int64_t spot_check_values = 2048;

/// A few samples or channels are rounded in another way than the whole, by far less than this share of their
/// norm.
inline constexpr double slice_tolerance = 1.0 / 32;

/// How a recipe is compared with the real tensor, before that is let go.
struct Proof {
  bool is_first = false;  ///< Whether its unknown number, and its amplification, are still to be found.
  bool is_whole = false;  ///< Otherwise a slice will do, other ones each time.
  bool may_wait = true;   ///< Otherwise the outcome is read later, and concerns only later tensors.
};

/// What is known of one recipe at one call site.
class Trust {
 public:
  explicit Trust(std::uint64_t signature) : signature_(signature) {}

  [[nodiscard]] std::uint64_t signature() const { return signature_; }
  [[nodiscard]] bool is_retired() const { return is_retired_; }
  [[nodiscard]] bool is_proved() const { return is_proved_; }
  /// `step` counts backward passes. `is_queued` says that the device works behind the host, as a GPU does.
  Proof next_proof(std::uint64_t step, bool must_keep_bits, bool is_queued);
  void note_success();
  /// Where later tensors could not be checked in time, one failure is enough to retire it.
  void note_failure(bool is_queued);
  void retire() { is_retired_ = true; }

  [[nodiscard]] std::uint64_t uses() const { return uses_; }
  /// The number that no node saved.
  double unknown = 0;
  double amplification = 1;
  /// How often the tensor had been changed in place when it was last compared whole.
  std::int64_t version = 0;
  /// Whether the weight that it reads has been seen to stay as it is from forward until backward.
  bool has_steady_weight = false;

 private:
  std::uint64_t signature_;
  std::uint64_t uses_ = 0;
  std::optional<std::uint64_t> first_step_;
  std::uint64_t whole_at_ = 0;  ///< The next step with whole proofs.
  int failures_in_a_row_ = 0;
  bool is_proved_ = false, is_retired_ = false;
};

}  // namespace comet
