// The sections of the terminal's view that are about the whole peak.
#pragma once

#include <ostream>

#include "config/settings.hpp"
#include "profiler/reading/run.hpp"

namespace comet {

void print_peak(std::ostream& out, const Rank& rank);
void print_what_if(std::ostream& out, const Rank& rank, const Amount& memory);
void print_advice(std::ostream& out, const Rank& rank);

}  // namespace comet
