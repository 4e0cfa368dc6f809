// What the tap needs of NVIDIA's headers, so that it builds without them. A test compares each with its
// source.
#pragma once

#include <cstddef>
#include <cstdint>

// X(name, value, the same in the headers)
#define LIBCOMET_NVIDIA_CONSTANTS(X)                                    \
  X(invalid_value, 1, CUDA_ERROR_INVALID_VALUE)                         \
  X(extra_buffer, 1, CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT)             \
  X(extra_size, 2, CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT)                  \
  X(launch_stream_offset, 32, offsetof(CUlaunchConfig, hStream))        \
  X(copy_2d_size, 128, sizeof(CUDA_MEMCPY2D))                           \
  X(copy_3d_size, 200, sizeof(CUDA_MEMCPY3D))                           \
  X(pinned_allocation, 1, CU_MEM_ALLOCATION_TYPE_PINNED)                \
  X(on_device, 1, CU_MEM_LOCATION_TYPE_DEVICE)                          \
  X(read_write, 3, CU_MEM_ACCESS_FLAGS_PROT_READWRITE)                  \
  X(cublas_failed, 13, CUBLAS_STATUS_EXECUTION_FAILED)                  \
  X(cudnn_failed, 5000, CUDNN_STATUS_EXECUTION_FAILED)                  \
  X(cudnn_float, 0, CUDNN_DATA_FLOAT)                                   \
  X(cudnn_half, 2, CUDNN_DATA_HALF)                                     \
  X(cudnn_bfloat16, 9, CUDNN_DATA_BFLOAT16)                             \
  X(batch_norm_alone, 0, CUDNN_BATCHNORM_OPS_BN)                        \
  X(type_data_type, 1, CUDNN_TYPE_DATA_TYPE)                            \
  X(type_int64, 3, CUDNN_TYPE_INT64)                                    \
  X(type_float, 4, CUDNN_TYPE_FLOAT)                                    \
  X(type_double, 5, CUDNN_TYPE_DOUBLE)                                  \
  X(type_pointer, 6, CUDNN_TYPE_VOID_PTR)                               \
  X(type_descriptor, 15, CUDNN_TYPE_BACKEND_DESCRIPTOR)                 \
  X(heuristic_graph, 201, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH)        \
  X(heuristic_results, 202, CUDNN_ATTR_ENGINEHEUR_RESULTS)              \
  X(configuration_engine, 300, CUDNN_ATTR_ENGINECFG_ENGINE)             \
  X(plan_configuration, 401, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG)   \
  X(forward_beta, 701, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA)   \
  X(forward_w, 703, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W)         \
  X(forward_x, 704, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X)         \
  X(forward_y, 705, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y)         \
  X(data_beta, 707, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA)     \
  X(data_w, 709, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W)           \
  X(data_dx, 710, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX)         \
  X(data_dy, 711, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY)         \
  X(filter_beta, 713, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA) \
  X(filter_dw, 715, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW)     \
  X(filter_x, 716, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X)       \
  X(filter_dy, 717, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY)     \
  X(graph_operations, 801, CUDNN_ATTR_OPERATIONGRAPH_OPS)               \
  X(tensor_type, 901, CUDNN_ATTR_TENSOR_DATA_TYPE)                      \
  X(tensor_shape, 902, CUDNN_ATTR_TENSOR_DIMENSIONS)                    \
  X(tensor_strides, 903, CUDNN_ATTR_TENSOR_STRIDES)                     \
  X(tensor_vector_count, 904, CUDNN_ATTR_TENSOR_VECTOR_COUNT)           \
  X(tensor_id, 906, CUDNN_ATTR_TENSOR_UNIQUE_ID)                        \
  X(pack_ids, 1000, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS)                 \
  X(pack_pointers, 1001, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS)         \
  X(pack_workspace, 1003, CUDNN_ATTR_VARIANT_PACK_WORKSPACE)            \
  X(engine_graph, 1300, CUDNN_ATTR_ENGINE_OPERATION_GRAPH)

// X(the parameter that takes it, value, its name in the headers and in the table of operators)
#define LIBCOMET_CUDNN_MODES(X)                              \
  X(activation, 0, CUDNN_ACTIVATION_SIGMOID)                 \
  X(activation, 1, CUDNN_ACTIVATION_RELU)                    \
  X(activation, 2, CUDNN_ACTIVATION_TANH)                    \
  X(activation, 3, CUDNN_ACTIVATION_CLIPPED_RELU)            \
  X(activation, 4, CUDNN_ACTIVATION_ELU)                     \
  X(activation, 5, CUDNN_ACTIVATION_IDENTITY)                \
  X(activation, 6, CUDNN_ACTIVATION_SWISH)                   \
  X(pooling, 0, CUDNN_POOLING_MAX)                           \
  X(pooling, 1, CUDNN_POOLING_AVERAGE_COUNT_INCLUDE_PADDING) \
  X(pooling, 2, CUDNN_POOLING_AVERAGE_COUNT_EXCLUDE_PADDING) \
  X(pooling, 3, CUDNN_POOLING_MAX_DETERMINISTIC)             \
  X(batch_norm, 0, CUDNN_BATCHNORM_PER_ACTIVATION)           \
  X(batch_norm, 1, CUDNN_BATCHNORM_SPATIAL)                  \
  X(batch_norm, 2, CUDNN_BATCHNORM_SPATIAL_PERSISTENT)       \
  X(batch_norm_fusion, 1, CUDNN_BATCHNORM_OPS_BN_ACTIVATION) \
  X(batch_norm_fusion, 2, CUDNN_BATCHNORM_OPS_BN_ADD_ACTIVATION)

namespace comet::tap::nvidia {

#define LIBCOMET_CONSTANT(name, value, source) inline constexpr int name = value;
LIBCOMET_NVIDIA_CONSTANTS(LIBCOMET_CONSTANT)
#undef LIBCOMET_CONSTANT

/// CU_STREAM_PER_THREAD, which names another stream on each thread.
inline constexpr std::uintptr_t per_thread_stream = 2;

/// CUmemAllocationProp.
struct AllocationProperties {
  int type = pinned_allocation;
  int handle_types = 0;
  int location = on_device;
  int device = 0;
  void* windows_metadata = nullptr;
  std::uint64_t flags = 0;
};

/// CUmemAccessDesc.
struct Grant {
  int location = on_device;
  int device = 0;
  int flags = read_write;
};

}  // namespace comet::tap::nvidia
