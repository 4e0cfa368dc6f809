#include "policy/probe/peak.hpp"

#include <algorithm>

#include "policy/probe/perturbations.hpp"
#include "policy/probe/visits.hpp"

namespace comet {
namespace {

// Work on fewer values than this is not worth splitting or narrowing.
constexpr std::uint64_t wide = 1U << 22;
constexpr std::uint64_t most_matrix_parts = 16;
constexpr std::size_t convolution_parts = 4;

}  // namespace

std::size_t weight_gradient_parts(const Graph& graph, const Node& layer, std::uint64_t values) {
  const auto weight = layer.op->weight;
  // Only at a leaf is the sum of the parts' energies all that is needed.
  if (!weight || is_convolution(layer) || !leaf_behind(graph, layer.inputs.at(*weight))) return 1;
  return std::clamp<std::uint64_t>(values / wide, 1, most_matrix_parts);
}

void ErrorSizes::note(const GradientSize& error) { largest_ = std::max(largest_, error.values); }

bool ErrorSizes::should_wait_as_bytes(const GradientSize& error) const {
  // A transformer's residual stream is a quarter as wide as its MLP, and its error waits there.
  return error.values >= std::max(largest_, wide) / 4;
}

bool ErrorSizes::is_among_widest(std::uint64_t values) const {
  return values >= std::max(largest_ / 2, wide);
}

std::size_t ErrorSizes::parts_to_carry(const Node& node, const GradientSize& output_gradient,
                                       std::uint64_t input_values) const {
  // For the shape of a part cuDNN would make a plan, time it, and keep it for the program's smaller last
  // batch.
  if (!is_convolution(node) || output_gradient.is_queued) return 1;
  const bool widens =
      output_gradient.values < input_values && output_gradient.is_float32 && is_among_widest(input_values);
  return widens ? convolution_parts : 1;
}

}  // namespace comet
