// Under `memory_limit`: how much of it saved tensors may take.
//
// A step's peak has three parts. The *base* is what the job holds as the step starts, such as weights and the
// optimizer's state; it is read in every step. Then there are the saved tensors that rest until backward. The
// *surge* is all that comes on top of those two, such as gradients and the operators' working sets; it is
// learnt.
#pragma once

#include <cstdint>
#include <optional>

#include "policy/limit/holdings.hpp"

namespace comet {

/// A peak above the limit, which compressing more tensors would not have avoided.
struct Shortfall {
  std::uint64_t step = 0;
  std::uint64_t before_training = 0;
  std::uint64_t kept_between_steps = 0;  ///< Beyond that.
  std::uint64_t saved = 0;
  std::uint64_t working = 0;
  std::uint64_t enough = 0;  ///< The least limit that would do.

  [[nodiscard]] std::uint64_t peak() const { return before_training + kept_between_steps + saved + working; }
};

/// Where it is asked about a pass, `total` is the bytes of plain tensors that the pass is expected to save.
class Headroom {
 public:
  explicit Headroom(std::uint64_t limit) : limit_(limit) {}

  [[nodiscard]] std::uint64_t limit() const { return limit_; }
  /// What the job is to stay under, since no reading sees everything.
  [[nodiscard]] std::uint64_t target() const;
  /// What the target leaves above this step's base. Nothing until the step has had a reading.
  [[nodiscard]] std::optional<std::uint64_t> room() const;

  void note_usage(const Usage& usage, const Holdings& holdings, std::uint64_t total);
  /// A tensor of this size is saved, so operators may make a few like it at any time.
  void note_tensor(std::uint64_t size);
  /// Of this step, so far.
  [[nodiscard]] std::uint64_t largest_tensor() const { return largest_tensor_; }
  /// Plain training would need so many more bytes before backward frees any.
  void expect(std::uint64_t bytes) { expected_ = bytes; }
  void begin_backward(const Holdings& holdings);
  void end_backward();

  /// Whether plain training is sure to pass the limit.
  [[nodiscard]] bool cannot_fit(std::uint64_t total) const;
  /// For resting tensors.
  [[nodiscard]] std::uint64_t allowance(std::uint64_t total) const;
  /// Whether the next few operators could pass the target; and whether it is as good as passed.
  [[nodiscard]] bool is_near(const Holdings& holdings) const;
  [[nodiscard]] bool is_reached(const Holdings& holdings) const;

  /// The worst so far.
  [[nodiscard]] const std::optional<Shortfall>& shortfall() const { return shortfall_; }

 private:
  [[nodiscard]] std::uint64_t estimate_usage(const Holdings& holdings) const;
  void note_peak(std::uint64_t peak, std::uint64_t base, const Holdings& holdings);

  std::uint64_t limit_;
  std::uint64_t steps_ = 0;
  std::optional<std::uint64_t> first_base_;
  std::uint64_t surge_ = 0;                       ///< The largest so far.
  std::uint64_t largest_total_ = 0;               ///< Of the passes that have ended.
  std::uint64_t least_unfit_total_ = UINT64_MAX;  ///< Of those that passed the limit.
  std::optional<Shortfall> shortfall_;

  // Of this step.
  std::optional<std::uint64_t> base_;
  std::optional<Holdings> at_backward_;
  std::uint64_t other_ = 0, held_ = 0;  ///< At the last reading: all but saved tensors, and those.
  std::uint64_t largest_tensor_ = 0, expected_ = 0;
};

}  // namespace comet
