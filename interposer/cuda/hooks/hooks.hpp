// The one list of hooked functions, and what libcomet.so shares with the core. It needs no C++ library.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

// A signature has a letter for each parameter but doubles, which travel in registers of their own.
//
//   -  ignored             s  stream          h  cuDNN handle       H  cuBLAS handle
//   r  read                w  may be read and written               q  only asked about
//   o  overwritten for     1, 2 or 4: so many elements of that size
//   t  host bytes, which may hold addresses                         P  its address is kept elsewhere
//   S, T  a two- or three-dimensional copy's description
//
// and for cuDNN, where `d` describes the tensors that follow, `b` is their beta, and `k` a layer's weights:
//
//   forward    x  input     y  output
//   backward   g  output gradient     e  input gradient     f  weight gradient     v  inverse deviations
//              c  a convolution's input     n  a batch norm's input     p  pooling's input or output
//              a, i  an activation's output and input
//   modes      A  activation     L  pooling     F  filter     M  batch norm     O  fused into batch norm
//              B  the beta of a batch norm's weight gradient

// X(library, name, suffix, the CUDA version that brought this form, kind, signature)
// clang-format off
#define LIBCOMET_BOTH_STREAMS(X, variant, name, suffix, since, kind, signature) \
  X(driver, name, suffix, since, kind, signature)                               \
  X(driver, name, suffix##variant, since, kind, signature)
#define LIBCOMET_SYNC(X, ...) LIBCOMET_BOTH_STREAMS(X, _ptds, __VA_ARGS__)
#define LIBCOMET_ASYNC(X, ...) LIBCOMET_BOTH_STREAMS(X, _ptsz, __VA_ARGS__)

#define LIBCOMET_HOOKS(X)                                                                             \
  X(driver, cuGetProcAddress, , 0, lookup, "----")                                                    \
  X(driver, cuGetProcAddress, _v2, 12000, lookup, "-----")                                            \
  X(driver, cuDevicePrimaryCtxRetain, , 0, start, "--")                                               \
  X(driver, cuDevicePrimaryCtxReset, , 0, reset, "-")                                                 \
  X(driver, cuDevicePrimaryCtxReset, _v2, 11000, reset, "-")                                          \
  X(driver, cuCtxEnablePeerAccess, , 0, peer, "--")                                                   \
  X(driver, cuMemAlloc, _v2, 3020, allocate, "--")                                                    \
  X(driver, cuMemFree, _v2, 3020, release, "-")                                                       \
  X(driver, cuMemGetInfo, _v2, 3020, room, "--")                                                      \
  LIBCOMET_ASYNC(X, cuMemAllocAsync, , 0, allocate, "--s")                                            \
  LIBCOMET_ASYNC(X, cuMemFreeAsync, , 0, release, "-s")                                               \
  LIBCOMET_ASYNC(X, cuLaunchKernel, , 0, launch, "--------s--")                                       \
  LIBCOMET_ASYNC(X, cuLaunchCooperativeKernel, , 0, launch, "--------s-")                             \
  LIBCOMET_ASYNC(X, cuLaunchKernelEx, , 0, launch, "----")                                            \
  LIBCOMET_SYNC(X, cuMemcpy, , 0, touch, "ot1")                                                       \
  LIBCOMET_SYNC(X, cuMemcpyHtoD, _v2, 3020, touch, "ot1")                                             \
  LIBCOMET_SYNC(X, cuMemcpyDtoH, _v2, 3020, touch, "-r-")                                             \
  LIBCOMET_SYNC(X, cuMemcpyDtoD, _v2, 3020, touch, "or1")                                             \
  LIBCOMET_SYNC(X, cuMemcpyDtoA, _v2, 3020, touch, "--r-")                                            \
  LIBCOMET_SYNC(X, cuMemcpyAtoD, _v2, 3020, touch, "w---")                                            \
  LIBCOMET_SYNC(X, cuMemcpyPeer, , 0, touch, "w-r--")                                                 \
  LIBCOMET_SYNC(X, cuMemcpy2D, _v2, 3020, touch, "S")                                                 \
  LIBCOMET_SYNC(X, cuMemcpy2DUnaligned, _v2, 3020, touch, "S")                                        \
  LIBCOMET_SYNC(X, cuMemcpy3D, _v2, 3020, touch, "T")                                                 \
  LIBCOMET_SYNC(X, cuMemcpy3DPeer, , 0, touch, "T")                                                   \
  LIBCOMET_SYNC(X, cuMemsetD8, _v2, 3020, touch, "o-1")                                               \
  LIBCOMET_SYNC(X, cuMemsetD16, _v2, 3020, touch, "o-2")                                              \
  LIBCOMET_SYNC(X, cuMemsetD32, _v2, 3020, touch, "o-4")                                              \
  LIBCOMET_SYNC(X, cuMemsetD2D8, _v2, 3020, touch, "w----")                                           \
  LIBCOMET_SYNC(X, cuMemsetD2D16, _v2, 3020, touch, "w----")                                          \
  LIBCOMET_SYNC(X, cuMemsetD2D32, _v2, 3020, touch, "w----")                                          \
  LIBCOMET_ASYNC(X, cuMemcpyAsync, , 0, touch, "ot1s")                                                \
  LIBCOMET_ASYNC(X, cuMemcpyHtoDAsync, _v2, 3020, touch, "ot1s")                                      \
  LIBCOMET_ASYNC(X, cuMemcpyDtoHAsync, _v2, 3020, touch, "-r-s")                                      \
  LIBCOMET_ASYNC(X, cuMemcpyDtoDAsync, _v2, 3020, touch, "or1s")                                      \
  LIBCOMET_ASYNC(X, cuMemcpyPeerAsync, , 0, touch, "w-r--s")                                          \
  LIBCOMET_ASYNC(X, cuMemcpy2DAsync, _v2, 3020, touch, "Ss")                                          \
  LIBCOMET_ASYNC(X, cuMemcpy3DAsync, _v2, 3020, touch, "Ts")                                          \
  LIBCOMET_ASYNC(X, cuMemcpy3DPeerAsync, , 0, touch, "Ts")                                            \
  LIBCOMET_ASYNC(X, cuMemsetD8Async, , 0, touch, "o-1s")                                              \
  LIBCOMET_ASYNC(X, cuMemsetD16Async, , 0, touch, "o-2s")                                             \
  LIBCOMET_ASYNC(X, cuMemsetD32Async, , 0, touch, "o-4s")                                             \
  LIBCOMET_ASYNC(X, cuMemsetD2D8Async, , 0, touch, "w----s")                                          \
  LIBCOMET_ASYNC(X, cuMemsetD2D16Async, , 0, touch, "w----s")                                         \
  LIBCOMET_ASYNC(X, cuMemsetD2D32Async, , 0, touch, "w----s")                                         \
  LIBCOMET_ASYNC(X, cuStreamWaitValue32, , 0, stop, "")                                               \
  LIBCOMET_ASYNC(X, cuStreamWaitValue64, , 0, stop, "")                                               \
  LIBCOMET_ASYNC(X, cuStreamWriteValue32, , 0, touch, "sP--")                                         \
  LIBCOMET_ASYNC(X, cuStreamWriteValue64, , 0, touch, "sP--")                                         \
  LIBCOMET_ASYNC(X, cuStreamWaitValue32, _v2, 11070, stop, "")                                        \
  LIBCOMET_ASYNC(X, cuStreamWaitValue64, _v2, 11070, stop, "")                                        \
  LIBCOMET_ASYNC(X, cuStreamWriteValue32, _v2, 11070, touch, "sP--")                                  \
  LIBCOMET_ASYNC(X, cuStreamWriteValue64, _v2, 11070, touch, "sP--")                                  \
  X(driver, cuPointerGetAttribute, , 0, touch, "--q")                                                 \
  X(driver, cuPointerGetAttributes, , 0, touch, "---q")                                               \
  X(driver, cuMemGetAddressRange, _v2, 3020, touch, "--q")                                            \
  X(driver, cuMemGetHandleForAddressRange, , 0, touch, "-P---")                                       \
  X(driver, cuMemRetainAllocationHandle, , 0, touch, "-P")                                            \
  X(driver, cuTensorMapEncodeTiled, , 0, touch, "---P--------")                                       \
  X(driver, cuTensorMapEncodeIm2col, , 0, touch, "---P-----------")                                   \
  X(driver, cuTensorMapEncodeIm2colWide, , 0, touch, "---P------------")                              \
  X(driver, cuTensorMapReplaceAddress, , 0, touch, "-P")                                              \
  X(driver, cuIpcGetMemHandle, , 0, stop, "")                                                         \
  X(driver, cuTexObjectCreate, , 0, stop, "")                                                         \
  X(driver, cuTexRefSetAddress, _v2, 3020, stop, "")                                                  \
  X(driver, cuTexRefSetAddress2D, _v3, 4010, stop, "")                                                \
  X(driver, cuGraphCreate, , 0, stop, "")                                                             \
  X(driver, cuLaunch, , 0, stop, "")                                                                  \
  X(driver, cuLaunchGrid, , 0, stop, "")                                                              \
  X(driver, cuLaunchGridAsync, , 0, stop, "")                                                         \
  X(driver, cuLaunchCooperativeKernelMultiDevice, , 0, stop, "")                                      \
  LIBCOMET_ASYNC(X, cuGraphLaunch, , 0, stop, "")                                                     \
  LIBCOMET_ASYNC(X, cuStreamBeginCapture, , 0, stop, "")                                              \
  LIBCOMET_ASYNC(X, cuStreamBeginCapture, _v2, 10010, stop, "")                                       \
  LIBCOMET_ASYNC(X, cuStreamBeginCaptureToGraph, , 0, stop, "")                                       \
  LIBCOMET_ASYNC(X, cuStreamBatchMemOp, , 0, stop, "")                                                \
  LIBCOMET_ASYNC(X, cuStreamBatchMemOp, _v2, 11070, stop, "")                                         \
  LIBCOMET_ASYNC(X, cuMemcpyBatchAsync, , 0, stop, "")                                                \
  LIBCOMET_ASYNC(X, cuMemcpyBatchAsync, _v2, 13000, stop, "")                                         \
  LIBCOMET_ASYNC(X, cuMemcpy3DBatchAsync, , 0, stop, "")                                              \
  LIBCOMET_ASYNC(X, cuMemcpy3DBatchAsync, _v2, 13000, stop, "")                                       \
  LIBCOMET_ASYNC(X, cuMemcpyWithAttributesAsync, , 0, stop, "")                                       \
  LIBCOMET_ASYNC(X, cuMemcpy3DWithAttributesAsync, , 0, stop, "")                                     \
  LIBCOMET_ASYNC(X, cuMemBatchDecompressAsync, , 0, stop, "")                                         \
  X(nccl, ncclCommInitAll, , 0, stop, "")                                                             \
  X(nccl, ncclCommInitRank, , 0, stop, "")                                                            \
  X(nccl, ncclCommInitRankConfig, , 0, stop, "")                                                      \
  X(nccl, ncclCommInitRankScalable, , 0, stop, "")                                                    \
  X(cublas, cublasSgemm, _v2, 0, touch, "H------r-r--w-")                                             \
  X(cublas, cublasGemmEx, , 0, touch, "H------r--r---w----")                                          \
  X(cublas, cublasSgemmStridedBatched, , 0, touch, "H------r--r---w---")                              \
  X(cublas, cublasGemmStridedBatchedEx, , 0, touch, "H------r---r----w------")                        \
  X(cudnn, cudnnFindConvolutionForwardAlgorithm, , 0, touch, "h-------")                              \
  X(cudnn, cudnnFindConvolutionBackwardDataAlgorithm, , 0, touch, "h-------")                         \
  X(cudnn, cudnnFindConvolutionBackwardFilterAlgorithm, , 0, touch, "h-------")                       \
  X(cudnn, cudnnConvolutionForward, , 0, forward, "h-dx-k--w-bdy")                                    \
  X(cudnn, cudnnConvolutionBackwardData, , 0, backward, "h--kdg--w-bde")                              \
  X(cudnn, cudnnConvolutionBackwardFilter, , 0, backward, "h-dcdg--w-bFf")                            \
  X(cudnn, cudnnBatchNormalizationForwardInference, , 0, forward, "hM-bdxdy-krrr")                    \
  X(cudnn, cudnnBatchNormalizationForwardTraining, , 0, forward, "hM-bdxdy-krwwww")                   \
  X(cudnn, cudnnBatchNormalizationForwardTrainingEx, , 0, forward, "hMO-bdx-rdy-krwwww-w-w-")         \
  X(cudnn, cudnnBatchNormalizationBackward, , 0, backward, "hM-b-Bdndgdedkfwrv")                      \
  X(cudnn, cudnnBatchNormalizationBackwardEx, , 0, backward, "hMO-b-Bdn-rdg-wdedkrfwrv-w-w-")         \
  X(cudnn, cudnnActivationForward, , 0, forward, "hA-dxbdy")                                          \
  X(cudnn, cudnnActivationBackward, , 0, backward, "hA-dadgdibde")                                    \
  X(cudnn, cudnnPoolingForward, , 0, forward, "hL-dxbdy")                                             \
  X(cudnn, cudnnPoolingBackward, , 0, backward, "hL-dpdgdpbde")                                       \
  X(cudnn, cudnnBackendCreateDescriptor, , 0, create, "--")                                           \
  X(cudnn, cudnnBackendDestroyDescriptor, , 0, destroy, "-")                                          \
  X(cudnn, cudnnBackendSetAttribute, , 0, set, "-----")                                               \
  X(cudnn, cudnnBackendGetAttribute, , 0, get, "------")                                              \
  X(cudnn, cudnnBackendExecute, , 0, execute, "h--")
// clang-format on

namespace comet::tap {

/// The newest CUDA whose calls the list covers.
inline constexpr int newest_cuda = 13020;

enum class Library : std::uint8_t { driver, cudnn, cublas, nccl };
/// How each one's file name starts.
inline constexpr std::array library_files{"libcuda.so", "libcudnn.so", "libcublas.so", "libnccl.so"};

enum class Kind : std::uint8_t {
  lookup,
  start,
  reset,
  peer,
  stop,  ///< What it will touch cannot be followed, so the tap restores everything and ends.
  allocate,
  release,
  room,
  launch,
  touch,
  forward,
  backward,
  create,
  destroy,
  set,
  get,
  execute,
};

struct Hook {
  Library library;
  Kind kind;
  int since;
  const char *name, *symbol, *signature;
};

#define LIBCOMET_HOOK(library, name, suffix, since, kind, signature) \
  Hook{Library::library, Kind::kind, since, #name, #name #suffix, signature},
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
  /// Returns whether it has dealt with the call, and set its result.
  bool (*handle)(const Hook& hook, void* real, Frame& frame);
  /// The trampoline that leads to `real`, or null.
  void* (*bind)(const char* symbol, void* real);
  const Hook* (*find)(const char* symbol);
  /// dlsym, as it would be without libcomet.
  void* (*look_up)(void* handle, const char* symbol);
};

/// The loaded library whose file name starts so, or null.
const char* loaded_library(const char* prefix);

}  // namespace comet::tap
