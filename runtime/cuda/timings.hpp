// Times work on a stream, between two events.
#pragma once

#include <memory>
#include <vector>

#include "runtime/cuda/context.hpp"

namespace comet::cuda {

/// It must outlive its timings, whose events it uses again.
class Timings {
 public:
  explicit Timings(Context& context) : context_(context) {}
  std::unique_ptr<Timing> start(void* stream);

 private:
  class BetweenEvents;

  Context& context_;
  std::vector<CUevent_st*> spare_events_;
  // CUDA 12.8 added a second version, which differs only in the errors that it reports.
  LIBCOMET_DRIVER_MEMBER(cuEventElapsedTime, , (float*, CUevent_st*, CUevent_st*))
};

}  // namespace comet::cuda
