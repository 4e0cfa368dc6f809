// The example's own kernels, from their very source. The simulator cannot run the code that the example
// embeds.
#include "tests/cudnn/simulated/plain_kernels.hpp"
// This has to come second.
#include "examples/cudnn/relu.cu"

namespace {

using comet::simulated::PlainKernel;

[[maybe_unused]] const bool are_added =
    PlainKernel<rectify>::add("rectify") && PlainKernel<rectify_backward>::add("rectify_backward");

}  // namespace
