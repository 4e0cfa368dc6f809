// The one list of hooked functions, and what libcomet.so shares with the core. It needs no C++ library.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

// X(library, name, suffix, the CUDA version that brought this form, kind)
// calls/signatures.cpp describes the parameters of those whose arguments the tap reads.
// clang-format off
#define LIBCOMET_BOTH_STREAMS(X, variant, name, suffix, since, kind)    \
  X(driver, name, suffix, since, kind)                                  \
  X(driver, name, suffix##variant, since, kind)
#define LIBCOMET_SYNC(X, ...) LIBCOMET_BOTH_STREAMS(X, _ptds, __VA_ARGS__)
#define LIBCOMET_ASYNC(X, ...) LIBCOMET_BOTH_STREAMS(X, _ptsz, __VA_ARGS__)

#define LIBCOMET_HOOKS(X)                                               \
  X(driver, cuGetProcAddress, , 0, lookup)                              \
  X(driver, cuGetProcAddress, _v2, 12000, lookup)                       \
  X(driver, cuDevicePrimaryCtxRetain, , 0, start)                       \
  X(driver, cuDevicePrimaryCtxReset, , 0, reset)                        \
  X(driver, cuDevicePrimaryCtxReset, _v2, 11000, reset)                 \
  X(driver, cuCtxEnablePeerAccess, , 0, peer)                           \
  X(driver, cuMemPoolSetAccess, , 0, peer)                              \
  X(driver, cuMemAlloc, _v2, 3020, allocate)                            \
  X(driver, cuMemFree, _v2, 3020, release)                              \
  X(driver, cuMemGetInfo, _v2, 3020, room)                              \
  LIBCOMET_ASYNC(X, cuMemAllocAsync, , 0, allocate)                     \
  LIBCOMET_ASYNC(X, cuMemAllocFromPoolAsync, , 0, allocate_in_pool)     \
  LIBCOMET_ASYNC(X, cuMemFreeAsync, , 0, release)                       \
  LIBCOMET_ASYNC(X, cuLaunchKernel, , 0, launch)                        \
  LIBCOMET_ASYNC(X, cuLaunchCooperativeKernel, , 0, launch)             \
  LIBCOMET_ASYNC(X, cuLaunchKernelEx, , 0, launch)                      \
  LIBCOMET_SYNC(X, cuMemcpy, , 0, touch)                                \
  LIBCOMET_SYNC(X, cuMemcpyHtoD, _v2, 3020, touch)                      \
  LIBCOMET_SYNC(X, cuMemcpyDtoH, _v2, 3020, touch)                      \
  LIBCOMET_SYNC(X, cuMemcpyDtoD, _v2, 3020, touch)                      \
  LIBCOMET_SYNC(X, cuMemcpyDtoA, _v2, 3020, touch)                      \
  LIBCOMET_SYNC(X, cuMemcpyAtoD, _v2, 3020, touch)                      \
  LIBCOMET_SYNC(X, cuMemcpyPeer, , 0, touch)                            \
  LIBCOMET_SYNC(X, cuMemcpy2D, _v2, 3020, touch)                        \
  LIBCOMET_SYNC(X, cuMemcpy2DUnaligned, _v2, 3020, touch)               \
  LIBCOMET_SYNC(X, cuMemcpy3D, _v2, 3020, touch)                        \
  LIBCOMET_SYNC(X, cuMemcpy3DPeer, , 0, touch)                          \
  LIBCOMET_SYNC(X, cuMemsetD8, _v2, 3020, touch)                        \
  LIBCOMET_SYNC(X, cuMemsetD16, _v2, 3020, touch)                       \
  LIBCOMET_SYNC(X, cuMemsetD32, _v2, 3020, touch)                       \
  LIBCOMET_SYNC(X, cuMemsetD2D8, _v2, 3020, touch)                      \
  LIBCOMET_SYNC(X, cuMemsetD2D16, _v2, 3020, touch)                     \
  LIBCOMET_SYNC(X, cuMemsetD2D32, _v2, 3020, touch)                     \
  LIBCOMET_ASYNC(X, cuMemcpyAsync, , 0, touch)                          \
  LIBCOMET_ASYNC(X, cuMemcpyHtoDAsync, _v2, 3020, touch)                \
  LIBCOMET_ASYNC(X, cuMemcpyDtoHAsync, _v2, 3020, touch)                \
  LIBCOMET_ASYNC(X, cuMemcpyDtoDAsync, _v2, 3020, touch)                \
  LIBCOMET_ASYNC(X, cuMemcpyPeerAsync, , 0, touch)                      \
  LIBCOMET_ASYNC(X, cuMemcpy2DAsync, _v2, 3020, touch)                  \
  LIBCOMET_ASYNC(X, cuMemcpy3DAsync, _v2, 3020, touch)                  \
  LIBCOMET_ASYNC(X, cuMemcpy3DPeerAsync, , 0, touch)                    \
  LIBCOMET_ASYNC(X, cuMemsetD8Async, , 0, touch)                        \
  LIBCOMET_ASYNC(X, cuMemsetD16Async, , 0, touch)                       \
  LIBCOMET_ASYNC(X, cuMemsetD32Async, , 0, touch)                       \
  LIBCOMET_ASYNC(X, cuMemsetD2D8Async, , 0, touch)                      \
  LIBCOMET_ASYNC(X, cuMemsetD2D16Async, , 0, touch)                     \
  LIBCOMET_ASYNC(X, cuMemsetD2D32Async, , 0, touch)                     \
  LIBCOMET_ASYNC(X, cuStreamWaitValue32, , 0, stop)                     \
  LIBCOMET_ASYNC(X, cuStreamWaitValue64, , 0, stop)                     \
  LIBCOMET_ASYNC(X, cuStreamWriteValue32, , 0, touch)                   \
  LIBCOMET_ASYNC(X, cuStreamWriteValue64, , 0, touch)                   \
  LIBCOMET_ASYNC(X, cuStreamWaitValue32, _v2, 11070, stop)              \
  LIBCOMET_ASYNC(X, cuStreamWaitValue64, _v2, 11070, stop)              \
  LIBCOMET_ASYNC(X, cuStreamWriteValue32, _v2, 11070, touch)            \
  LIBCOMET_ASYNC(X, cuStreamWriteValue64, _v2, 11070, touch)            \
  X(driver, cuPointerGetAttribute, , 0, touch)                          \
  X(driver, cuPointerGetAttributes, , 0, touch)                         \
  X(driver, cuMemGetAddressRange, _v2, 3020, touch)                     \
  X(driver, cuMemGetHandleForAddressRange, , 0, touch)                  \
  X(driver, cuMemRetainAllocationHandle, , 0, touch)                    \
  X(driver, cuTensorMapEncodeTiled, , 0, touch)                         \
  X(driver, cuTensorMapEncodeIm2col, , 0, touch)                        \
  X(driver, cuTensorMapEncodeIm2colWide, , 0, touch)                    \
  X(driver, cuTensorMapReplaceAddress, , 0, touch)                      \
  X(driver, cuMemAllocManaged, , 0, stop)                               \
  X(driver, cuDeviceSetMemPool, , 0, stop)                              \
  X(driver, cuIpcGetMemHandle, , 0, stop)                               \
  X(driver, cuTexObjectCreate, , 0, stop)                               \
  X(driver, cuTexRefSetAddress, _v2, 3020, stop)                        \
  X(driver, cuTexRefSetAddress2D, _v3, 4010, stop)                      \
  X(driver, cuGraphCreate, , 0, stop)                                   \
  X(driver, cuLaunch, , 0, stop)                                        \
  X(driver, cuLaunchGrid, , 0, stop)                                    \
  X(driver, cuLaunchGridAsync, , 0, stop)                               \
  X(driver, cuLaunchCooperativeKernelMultiDevice, , 0, stop)            \
  LIBCOMET_ASYNC(X, cuGraphLaunch, , 0, stop)                           \
  LIBCOMET_ASYNC(X, cuStreamBeginCapture, , 0, stop)                    \
  LIBCOMET_ASYNC(X, cuStreamBeginCapture, _v2, 10010, stop)             \
  LIBCOMET_ASYNC(X, cuStreamBeginCaptureToGraph, , 0, stop)             \
  LIBCOMET_ASYNC(X, cuStreamBatchMemOp, , 0, stop)                      \
  LIBCOMET_ASYNC(X, cuStreamBatchMemOp, _v2, 11070, stop)               \
  LIBCOMET_ASYNC(X, cuMemcpyBatchAsync, , 0, stop)                      \
  LIBCOMET_ASYNC(X, cuMemcpyBatchAsync, _v2, 13000, stop)               \
  LIBCOMET_ASYNC(X, cuMemcpy3DBatchAsync, , 0, stop)                    \
  LIBCOMET_ASYNC(X, cuMemcpy3DBatchAsync, _v2, 13000, stop)             \
  LIBCOMET_ASYNC(X, cuMemcpyWithAttributesAsync, , 0, stop)             \
  LIBCOMET_ASYNC(X, cuMemcpy3DWithAttributesAsync, , 0, stop)           \
  LIBCOMET_ASYNC(X, cuMemBatchDecompressAsync, , 0, stop)               \
  X(nccl, ncclCommInitAll, , 0, stop)                                   \
  X(nccl, ncclCommInitRank, , 0, stop)                                  \
  X(nccl, ncclCommInitRankConfig, , 0, stop)                            \
  X(nccl, ncclCommInitRankScalable, , 0, stop)                          \
  X(cublas, cublasCreate, _v2, 0, touch)                                \
  X(cublas, cublasSgemm, _v2, 0, touch)                                 \
  X(cublas, cublasGemmEx, , 0, touch)                                   \
  X(cublas, cublasSgemmStridedBatched, , 0, touch)                      \
  X(cublas, cublasGemmStridedBatchedEx, , 0, touch)                     \
  X(cudnn, cudnnCreate, , 0, touch)                                     \
  X(cudnn, cudnnFindConvolutionForwardAlgorithm, , 0, touch)            \
  X(cudnn, cudnnFindConvolutionBackwardDataAlgorithm, , 0, touch)       \
  X(cudnn, cudnnFindConvolutionBackwardFilterAlgorithm, , 0, touch)     \
  X(cudnn, cudnnFindConvolutionForwardAlgorithmEx, , 0, touch)          \
  X(cudnn, cudnnFindConvolutionBackwardDataAlgorithmEx, , 0, touch)     \
  X(cudnn, cudnnFindConvolutionBackwardFilterAlgorithmEx, , 0, touch)   \
  X(cudnn, cudnnConvolutionForward, , 0, forward)                       \
  X(cudnn, cudnnConvolutionBiasActivationForward, , 0, forward)         \
  X(cudnn, cudnnConvolutionBackwardData, , 0, backward)                 \
  X(cudnn, cudnnConvolutionBackwardFilter, , 0, backward)               \
  X(cudnn, cudnnBatchNormalizationForwardInference, , 0, forward)       \
  X(cudnn, cudnnBatchNormalizationForwardTraining, , 0, forward)        \
  X(cudnn, cudnnBatchNormalizationForwardTrainingEx, , 0, forward)      \
  X(cudnn, cudnnBatchNormalizationBackward, , 0, backward)              \
  X(cudnn, cudnnBatchNormalizationBackwardEx, , 0, backward)            \
  X(cudnn, cudnnActivationForward, , 0, forward)                        \
  X(cudnn, cudnnActivationBackward, , 0, backward)                      \
  X(cudnn, cudnnPoolingForward, , 0, forward)                           \
  X(cudnn, cudnnPoolingBackward, , 0, backward)                         \
  X(cudnn, cudnnBackendCreateDescriptor, , 0, create)                   \
  X(cudnn, cudnnBackendDestroyDescriptor, , 0, destroy)                 \
  X(cudnn, cudnnBackendSetAttribute, , 0, set)                          \
  X(cudnn, cudnnBackendGetAttribute, , 0, get)                          \
  X(cudnn, cudnnBackendExecute, , 0, execute)
// clang-format on

namespace comet::tap {

/// The newest CUDA whose calls the list covers.
inline constexpr int newest_cuda = 13020;

enum class Library : std::uint8_t { driver, cudnn, cublas, nccl };
/// How each one's file name starts.
inline constexpr std::array library_files{"libcuda.so", "libcudnn.so", "libcublas.so", "libnccl.so"};

/// What the tap does about a call.
enum class Kind : std::uint8_t {
  lookup,            ///< It hands out other functions, which the tap swaps for their trampolines.
  start,             ///< A device is about to be used, so the tap may start.
  reset,             ///< A device's memory is about to be destroyed.
  peer,              ///< Another device is given access to this one's memory.
  stop,              ///< What it will touch cannot be followed, so the tap restores everything and ends.
  allocate,          ///< The tap may serve the allocation itself.
  allocate_in_pool,  ///< The program has chosen a pool, so the tap only makes room.
  release,
  room,    ///< It tells how much memory is free.
  launch,  ///< The kernel's parameters are searched for addresses.
  touch,   ///< It uses the buffers that its arguments name.
  // A layer's calls, which also describe those buffers as tensors.
  forward,
  backward,
  // The calls of cuDNN's backend API, on descriptors and then on buffers.
  create,
  destroy,
  set,
  get,
  execute,
};

struct Hook {
  Library library;
  Kind kind;
  int since;           ///< The CUDA version from which cuGetProcAddress gives this form.
  const char* name;    ///< As in the headers.
  const char* symbol;  ///< With the suffixes of its form.
};

#define LIBCOMET_HOOK(library, name, suffix, since, kind) \
  Hook{Library::library, Kind::kind, since, #name, #name #suffix},
inline constexpr std::array hooks{LIBCOMET_HOOKS(LIBCOMET_HOOK)};
#undef LIBCOMET_HOOK

/// Each has a trampoline of its own, so that passing through reaches just what the program would have got.
enum class Route : std::uint8_t { linker, dlsym, proc_address };
inline constexpr std::size_t routes = 3;

/// A hooked call, as its trampoline saved it.
struct Frame {
  std::array<std::uint64_t, 6> words;
  std::array<double, 8> doubles;
  std::uint64_t result;
  std::array<std::uint64_t, 2> linkage;  ///< The caller's other words follow.
};

enum class State : std::uint8_t { waiting, on, off };

/// libcomet.so exports one, as `comet_switchboard`.
struct Switchboard {
  std::atomic<State> state;
  /// The program got a driver function that no trampoline stands for.
  std::atomic<bool> bypassed;
  /// Whatever looks a function up in the driver's symbol table now finds its trampoline.
  std::atomic<bool> has_redirected_driver;
  /// Returns whether it has dealt with a call of `hooks[index]`, and set its result.
  bool (*handle)(std::size_t index, void* real, Frame& frame);
  /// The trampoline that is `real` or leads to it. Null if that is no function of the hook's library.
  void* (*bind)(const char* symbol, void* real);
  const Hook* (*find)(const char* symbol);
  /// dlsym, as it would be without libcomet.
  void* (*look_up)(void* handle, const char* symbol);
};

/// The loaded library whose file name starts so, or null.
const char* loaded_library(const char* prefix);

}  // namespace comet::tap
