// What Darknet calls, and today's CUDA and cuDNN no longer have. It is included before each of Darknet's
// files.
#pragma once

#define cudaThreadSynchronize cudaDeviceSynchronize

// Each picks an algorithm that gives the same bits every time.
#define cudnnGetConvolutionForwardAlgorithm(handle, x, w, convolution, y, preference, limit, algorithm) \
  (*(algorithm) = CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM)
#define cudnnGetConvolutionBackwardDataAlgorithm(handle, w, dy, convolution, dx, preference, limit, \
                                                 algorithm)                                         \
  (*(algorithm) = CUDNN_CONVOLUTION_BWD_DATA_ALGO_1)
#define cudnnGetConvolutionBackwardFilterAlgorithm(handle, x, dy, convolution, dw, preference, limit, \
                                                   algorithm)                                         \
  (*(algorithm) = CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1)
