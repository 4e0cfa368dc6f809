// Shows tensors to the sampler.
#pragma once

#include <cstdint>

#include "interposer/torch/pytorch/internals.hpp"
#include "policy/probe/peak.hpp"
#include "runtime/sampling/sampler.hpp"

namespace comet::pytorch {

/// The package comet_runtime._sampling.
const Object& arithmetic();

/// Whether it is a plain tensor with values, of a floating-point type that the core knows. None is not.
bool is_measurable(const Object& tensor);
/// Whether an error in it can be carried on. It may also be complex, or of double precision.
bool is_differentiable(const Object& tensor);
/// Whether reading a value of it makes the host wait.
bool is_queued(const Object& tensor);
std::uint64_t count_of(const Object& tensor);
GradientSize size_of_gradient(const Object& tensor);

/// A differentiable tensor's values without gaps, in the order in which they lie in memory; or none, for
/// None. On a GPU they are on the current stream, which in a node's hooks is the node's.
class DenseValues {
 public:
  explicit DenseValues(const Object& tensor);

  [[nodiscard]] const Values& values() const { return values_; }
  [[nodiscard]] const Buffer& buffer() const { return values_.buffer; }

 private:
  Object owner_;
  Values values_;
};

}  // namespace comet::pytorch
