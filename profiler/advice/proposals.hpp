// Every change that might lower a run's peak. advice.cpp works out which of them do.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "profiler/advice/advice.hpp"
#include "profiler/reading/whole_peak.hpp"

namespace comet {

struct Proposal {
  Advice advice;  ///< Without its two figures.
  Change change;
};
using Proposals = std::vector<Proposal>;

/// For the saved tensors that are left as they are.
void propose_for_uncompressed(const Rank& rank, Proposals& proposals);
/// The rules that would let the CUDA tap compress what it moves now, which saves time and no memory.
std::optional<Advice> remark_on_kernels(const Rank& rank);
/// Settings that hold all saved tensors in less memory.
void propose_policies(const Rank& rank, const WholePeak& peak, Proposals& proposals);
/// For what libcomet does not shrink.
void propose_script_changes(const Rank& rank, const WholePeak& peak, Proposals& proposals);

/// What `auto` stores of a value: at its first bounds, which often set the peak, and once they have settled.
inline constexpr double first_bits = 5, settled_bits = 3;

/// The bits of a value in the floating-point type that most saved bytes have.
double usual_value_bits(const Rank& rank);
/// Takes so many bytes off what a step stores, a share of them at each point.
Change storing_less(std::uint64_t bytes);
/// All stored bytes wait off the device, but for those under way.
void move_stored(CoursePoint& point, const Surroundings& around);
/// All that grows with the batch is so many times as large.
void scale_batch(CoursePoint& point, double factor);

/// "about 12% more time", for so many more seconds in each step.
std::string more_time(const Rank& rank, double seconds);
/// The same, for encoding and decoding so many more bytes.
std::string time_to_code(const Rank& rank, std::uint64_t bytes);

}  // namespace comet
