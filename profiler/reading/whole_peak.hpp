// The job's peak in parts, and what it would be if some of them were other than they are.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "profiler/reading/run.hpp"

namespace comet {

/// `bytes` times `factor`, which may be anything that a damaged file leads to.
std::uint64_t scaled(std::uint64_t bytes, double factor);
/// 0 if `whole` is.
double share(std::uint64_t part, std::uint64_t whole);

/// What a change may need to know of the step around a point.
struct Surroundings {
  Footprint most;                      ///< Each part at its largest in that step.
  std::uint64_t new_gradients = 0;     ///< That the operator at work has made.
  std::uint64_t largest_gradient = 0;  ///< The most that any has made in that step so far.
};

/// Turns a point that was measured into the one that another run would have.
using Change = std::function<void(CoursePoint& point, const Surroundings& around)>;

class WholePeak {
 public:
  explicit WholePeak(const Rank& rank);

  /// Whether the run told weights, gradients and the like from the rest. An older report does not, nor does
  /// the CUDA tap; then only saved tensors have parts of their own.
  [[nodiscard]] bool is_split() const { return is_split_; }
  [[nodiscard]] bool is_on_device() const { return is_on_device_; }
  /// They sum to the peak.
  [[nodiscard]] const Footprint& parts() const { return parts_; }
  [[nodiscard]] std::uint64_t bytes() const { return parts_.total(); }
  /// The step in which training is at its highest.
  [[nodiscard]] const WatchedStep& step() const { return steps_[highest_]; }
  [[nodiscard]] const std::vector<WatchedStep>& steps() const { return steps_; }
  /// How much higher the process was before training than in it. It is part of the rest.
  [[nodiscard]] std::uint64_t excess_before_training() const { return excess_before_training_; }

  /// The highest of all points that were watched, each after `change`. So it sees where the peak moves to.
  [[nodiscard]] std::uint64_t after(const Change& change) const;

 private:
  bool is_split_, is_on_device_;
  std::vector<WatchedStep> steps_;  ///< Never empty.
  std::size_t highest_ = 0;
  Footprint parts_;
  std::uint64_t floor_ = 0, excess_before_training_ = 0, unseen_slack_ = 0;
};

/// "Peak memory 1.52 GiB, in step 3's backward pass, at ...".
std::string peak_heading(const WholePeak& peak);

}  // namespace comet
