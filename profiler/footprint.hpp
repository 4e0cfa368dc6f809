// A job's whole memory at one moment, in parts. docs/reports.md says what each part holds.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <string>
#include <string_view>
#include <vector>

namespace comet {

enum class MemoryPart : std::uint8_t {
  weights,
  gradients,
  optimizer,
  saved_stored,
  saved_in_use,
  saved_restored,
  working,
  other_tensors,
  libcomet,
  slack,
  rest,
};
inline constexpr std::size_t part_count = static_cast<std::size_t>(MemoryPart::rest) + 1;

struct PartNames {
  std::string_view key;    ///< In JSON.
  std::string_view label;  ///< For people.
};
/// In the order of the enum.
inline constexpr std::array<PartNames, part_count> part_names{{
    {"weights", "weights"},
    {"gradients", "gradients"},
    {"optimizer", "optimizer state"},
    {"saved_stored", "saved tensors, stored"},
    {"saved_in_use", "saved tensors, in use"},
    {"saved_restored", "saved tensors, restored"},
    {"working", "working set"},
    {"other_tensors", "other tensors"},
    {"libcomet", "libcomet's scratch and samples"},
    {"slack", "allocator's slack"},
    {"rest", "rest of the process"},
}};

enum class StepPhase : std::uint8_t {
  forward,
  backward,
  optimizer,  ///< From the end of backward to the next saved tensor.
  unwatched,  ///< Between the start of this step's backward pass and that of the next.
};
inline constexpr std::array<std::string_view, 4> phase_names{"forward", "backward", "optimizer", "unwatched"};
constexpr std::string_view name_of(StepPhase phase) { return phase_names[static_cast<std::size_t>(phase)]; }

/// So much of `amount` as lies above `over`.
constexpr std::uint64_t above(std::uint64_t amount, std::uint64_t over) {
  return amount > over ? amount - over : 0;
}

struct Footprint {
  double seconds = 0;  ///< Since the step's first saved tensor.
  std::array<std::uint64_t, part_count> parts{};
  /// What plain PyTorch would hold in place of the three parts of saved tensors.
  std::uint64_t plain_saved_bytes = 0;

  std::uint64_t& operator[](MemoryPart part) { return parts[static_cast<std::size_t>(part)]; }
  std::uint64_t operator[](MemoryPart part) const { return parts[static_cast<std::size_t>(part)]; }

  [[nodiscard]] std::uint64_t total() const { return std::reduce(parts.begin(), parts.end()); }
  [[nodiscard]] std::uint64_t saved() const {
    using enum MemoryPart;
    return (*this)[saved_stored] + (*this)[saved_in_use] + (*this)[saved_restored];
  }
  /// The total without libcomet, under an allocator that wastes nothing.
  [[nodiscard]] std::uint64_t plain_total() const {
    return total() - saved() - (*this)[MemoryPart::libcomet] - (*this)[MemoryPart::slack] + plain_saved_bytes;
  }
};

/// What decides which advice applies to the weights and the optimizer.
struct ModelFacts {
  std::uint64_t float32_weight_bytes = 0;
  std::uint64_t optimizer_values = 0;  ///< How many numbers its state holds.
  std::string optimizer;               ///< The class of the one with the most state.
  bool is_fused = false;
  bool is_sharded = false;
};

/// When the job's memory was at its highest, within some stretch of time.
struct PeakMoment {
  std::uint64_t step = 0;
  StepPhase phase = StepPhase::forward;
  std::string op, module;  ///< Of the nearest saved tensor. No `op` if that is unknown.
};

/// "in step 3's backward pass, at Convolution in layer1.0.conv3".
std::string moment_label(const PeakMoment& moment);

/// The job's memory over one phase of a step, or a stretch of it.
struct MemoryEvent {
  PeakMoment peak;
  std::vector<Footprint> course;
  bool on_device = false;      ///< Whether it is a GPU's memory, and not the process's resident memory.
  std::uint64_t capacity = 0;  ///< Of that GPU, or of the host.
  /// As the first tensor was saved: the highest total so far, and the rest of the process.
  std::uint64_t peak_before_training = 0, rest_before_training = 0;
  ModelFacts model;
};

}  // namespace comet
