// Leads the calls that linked code makes to cuDNN, cuBLAS and NCCL through their trampolines.
#pragma once

#include "interposer/cuda/hooks/hooks.hpp"

namespace comet::tap {

/// Rewrites the import tables of what is loaded. It is cheap if nothing has been loaded since the last call.
/// A call that it misses costs only savings, as the driver's hooks still see its kernels.
void redirect_imports(const Switchboard& switchboard);

}  // namespace comet::tap
