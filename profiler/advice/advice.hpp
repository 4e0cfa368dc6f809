// What to change for a lower peak, with what each change would save and cost.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "profiler/reading/run.hpp"

namespace comet {

struct Advice {
  std::string kind;  ///< A name for programs, such as "offload".
  std::string text;
  std::string policy;  ///< YAML that carries it out, where a policy can.
  std::string time;    ///< What it costs, in words.
  std::uint64_t saving_bytes = 0;
  std::uint64_t peak_bytes = 0;  ///< That would follow, if this alone were changed.
};

/// The largest saving first. If no change is worth making, the one piece says so, and has no saving.
std::vector<Advice> advice_for(const Rank& rank);

/// "Saves 120 MiB (8%), for a peak of 1.35 GiB; no more time."
std::string headline_of(const Advice& advice);

/// A sentence on what mostly makes up the peak. Empty if that is not known.
std::string cause_of_peak(const Rank& rank);
/// What is worth knowing of the run, though it would not lower the peak. These have no figures.
std::vector<Advice> remarks_on(const Rank& rank);

}  // namespace comet
