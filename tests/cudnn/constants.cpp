// Compiles only if the tap's constants and structs agree with NVIDIA's headers.
#include "interposer/cuda/nvidia/constants.hpp"

#include <cublas_v2.h>
#include <cuda.h>
#include <cudnn.h>

using namespace comet::tap::nvidia;

#define SAME(name, value, source) static_assert(name == static_cast<int>(source), #name);
LIBCOMET_NVIDIA_CONSTANTS(SAME)
#define SAME_MODE(parameter, value, name) static_assert(value == static_cast<int>(name), #name);
LIBCOMET_CUDNN_MODES(SAME_MODE)

static_assert(sizeof(CUDA_MEMCPY3D_PEER) == copy_3d_size);
static_assert(sizeof(AllocationProperties) == sizeof(CUmemAllocationProp));
static_assert(offsetof(AllocationProperties, device) == offsetof(CUmemAllocationProp, location.id));
static_assert(offsetof(AllocationProperties, flags) == offsetof(CUmemAllocationProp, allocFlags));
static_assert(sizeof(Grant) == sizeof(CUmemAccessDesc) &&
              offsetof(Grant, flags) == offsetof(CUmemAccessDesc, flags));
