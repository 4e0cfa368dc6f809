#include "profiler/footprint.hpp"

namespace comet {

std::string moment_label(const PeakMoment& moment) {
  const std::string step = "step " + std::to_string(moment.step);
  if (moment.phase == StepPhase::optimizer)
    return "after " + step + "'s backward pass, in the optimizer or later";
  if (moment.phase == StepPhase::unwatched) return "in or after " + step + ", at a time that was not watched";
  const std::string pass = "in " + step + "'s " + std::string(name_of(moment.phase)) + " pass";
  if (moment.op.empty()) return pass;
  return pass + ", at " + moment.op + (moment.module.empty() ? "" : " in " + moment.module);
}

}  // namespace comet
