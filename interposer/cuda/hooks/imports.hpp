// Leads the calls that linked code makes to the driver, cuDNN, cuBLAS and NCCL through their trampolines.
#pragma once

#include "interposer/cuda/hooks/hooks.hpp"

namespace comet::tap {

/// Rewrites the import tables of what is loaded. It is cheap if nothing has been loaded since the last call.
///
/// A library's call that it misses costs only savings, as the driver's hooks still see its kernels. But no
/// call of the driver may be missed. So it also rewrites the driver's own table of symbols, from which the
/// loader binds all that is loaded later.
void redirect_imports(Switchboard& switchboard);

}  // namespace comet::tap
