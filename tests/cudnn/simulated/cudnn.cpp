// A simulated cuDNN: what the example calls, and what the tap asks. It refuses what it would compute wrongly.
#pragma GCC visibility push(default)
#include <cudnn.h>
#pragma GCC visibility pop

#include <algorithm>
#include <cstdint>
#include <map>
#include <vector>

#include "tests/cudnn/simulated/driver.hpp"
#include "tests/cudnn/simulated/kernels.hpp"

using comet::simulated::Arguments;
using comet::simulated::Shape;

struct cudnnContext {
  cudaStream_t stream = nullptr;
};
struct cudnnTensorStruct : Shape {};
struct cudnnFilterStruct : Shape {};
struct cudnnConvolutionStruct {};
struct cudnnActivationStruct {
  cudnnActivationMode_t mode;
};
struct cudnnPoolingStruct {};

namespace {

constexpr cudnnStatus_t fine = CUDNN_STATUS_SUCCESS;

cudnnStatus_t only_if(bool is_simulated) { return is_simulated ? fine : CUDNN_STATUS_NOT_SUPPORTED; }

float value(const void* scalar) { return *static_cast<const float*>(scalar); }

cudnnStatus_t run(cudnnHandle_t handle, const char* kernel, const Arguments& arguments) {
  return comet::simulated::simulated_launch(kernel, handle->stream, arguments) == 0
             ? fine
             : CUDNN_STATUS_EXECUTION_FAILED;
}

cudnnStatus_t run(cudnnHandle_t handle, const void* alpha, const void* beta, const char* kernel,
                  const Arguments& arguments) {
  return value(alpha) == 1 && value(beta) == 0 ? run(handle, kernel, arguments) : CUDNN_STATUS_NOT_SUPPORTED;
}

bool is_zero_or_one(const void* scalar) { return value(scalar) == 0 || value(scalar) == 1; }

cudnnStatus_t convolve(cudnnHandle_t handle, const void* alpha, const void* beta, const char* kernel,
                       Arguments arguments) {
  CUtexObject texture = 0;  // The real library makes them.
  if (DRIVER(cuTexObjectCreate)(&texture, nullptr, nullptr, nullptr) != 0)
    return CUDNN_STATUS_EXECUTION_FAILED;
  arguments.number = value(beta);
  return value(alpha) == 1 && is_zero_or_one(beta) ? run(handle, kernel, arguments)
                                                   : CUDNN_STATUS_NOT_SUPPORTED;
}

void put(const Shape& shape, int* count, int* extents) {
  *count = 4;
  std::copy_n(std::array{shape.n, shape.c, shape.h, shape.w}.begin(), 4, extents);
}

/// A backend descriptor. It copies its children, so that they may be destroyed first.
struct Node {
  std::map<int, std::vector<std::int64_t>> numbers;
  std::map<int, std::vector<Node>> children;

  [[nodiscard]] const Node& child(int name) const { return children.at(name).front(); }
  [[nodiscard]] Shape shape() const {
    const auto& all = numbers.at(CUDNN_ATTR_TENSOR_DIMENSIONS);
    return {static_cast<int>(all[0]), static_cast<int>(all[1]), static_cast<int>(all[2]),
            static_cast<int>(all[3])};
  }
};

Node& node(const void* descriptor) { return *static_cast<Node*>(const_cast<void*>(descriptor)); }

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
#define OWNED(name, Type)                                             \
  cudnnStatus_t cudnnCreate##name(Type** made) {                      \
    return comet::simulated::enter_context(), *made = new Type, fine; \
  }                                                                   \
  cudnnStatus_t cudnnDestroy##name(Type* made) { return delete made, fine; }
OWNED(, cudnnContext)
OWNED(TensorDescriptor, cudnnTensorStruct)
OWNED(FilterDescriptor, cudnnFilterStruct)
OWNED(ConvolutionDescriptor, cudnnConvolutionStruct)
OWNED(ActivationDescriptor, cudnnActivationStruct)
OWNED(PoolingDescriptor, cudnnPoolingStruct)

using Handle = cudnnHandle_t;
using Tensor = cudnnTensorDescriptor_t;
using Filter = cudnnFilterDescriptor_t;
using Convolution = cudnnConvolutionDescriptor_t;
using In = const void*;

size_t cudnnGetVersion() { return CUDNN_VERSION; }
const char* cudnnGetErrorString(cudnnStatus_t) { return "the simulated call failed"; }
cudnnStatus_t cudnnSetStream(Handle handle, cudaStream_t stream) { return handle->stream = stream, fine; }
cudnnStatus_t cudnnGetStream(Handle handle, cudaStream_t* stream) { return *stream = handle->stream, fine; }

cudnnStatus_t cudnnSetTensor4dDescriptor(Tensor tensor, cudnnTensorFormat_t format, cudnnDataType_t type,
                                         int n, int c, int h, int w) {
  *tensor = {{n, c, h, w}};
  return only_if(format == CUDNN_TENSOR_NCHW && type == CUDNN_DATA_FLOAT);
}

cudnnStatus_t cudnnGetTensorNdDescriptor(Tensor tensor, int, cudnnDataType_t* type, int* count, int* extents,
                                         int* strides) {
  *type = CUDNN_DATA_FLOAT;
  put(*tensor, count, extents);
  put({tensor->c * tensor->h * tensor->w, tensor->h * tensor->w, tensor->w, 1}, count, strides);
  return fine;
}

cudnnStatus_t cudnnSetFilter4dDescriptor(Filter filter, cudnnDataType_t type, cudnnTensorFormat_t format,
                                         int k, int c, int h, int w) {
  *filter = {{k, c, h, w}};
  return only_if(format == CUDNN_TENSOR_NCHW && type == CUDNN_DATA_FLOAT);
}

cudnnStatus_t cudnnGetFilterNdDescriptor(Filter filter, int, cudnnDataType_t* type,
                                         cudnnTensorFormat_t* format, int* count, int* extents) {
  *type = CUDNN_DATA_FLOAT;
  *format = CUDNN_TENSOR_NCHW;
  return put(*filter, count, extents), fine;
}

cudnnStatus_t cudnnSetConvolution2dDescriptor(Convolution, int, int, int u, int v, int gap_h, int gap_w,
                                              cudnnConvolutionMode_t mode, cudnnDataType_t) {
  return only_if(u * v * gap_h * gap_w == 1 && mode == CUDNN_CROSS_CORRELATION);
}

cudnnStatus_t cudnnSetConvolutionGroupCount(Convolution, int groups) { return only_if(groups == 1); }

cudnnStatus_t cudnnSetActivationDescriptor(cudnnActivationDescriptor_t activation, cudnnActivationMode_t mode,
                                           cudnnNanPropagation_t, double) {
  activation->mode = mode;
  return only_if(mode == CUDNN_ACTIVATION_RELU || mode == CUDNN_ACTIVATION_TANH);
}

cudnnStatus_t cudnnGetActivationDescriptor(cudnnActivationDescriptor_t activation,
                                           cudnnActivationMode_t* mode, cudnnNanPropagation_t*, double*) {
  return *mode = activation->mode, fine;
}

cudnnStatus_t cudnnSetPooling2dDescriptor(cudnnPoolingDescriptor_t, cudnnPoolingMode_t mode,
                                          cudnnNanPropagation_t, int, int, int, int, int, int) {
  return only_if(mode == CUDNN_POOLING_AVERAGE_COUNT_INCLUDE_PADDING);
}

cudnnStatus_t cudnnGetPoolingNdDescriptor(cudnnPoolingDescriptor_t, int, cudnnPoolingMode_t* mode,
                                          cudnnNanPropagation_t*, int*, int*, int*, int*) {
  return *mode = CUDNN_POOLING_AVERAGE_COUNT_INCLUDE_PADDING, fine;
}

cudnnStatus_t cudnnGetConvolutionForwardWorkspaceSize(Handle, Tensor, Filter, Convolution, Tensor,
                                                      cudnnConvolutionFwdAlgo_t, size_t* size) {
  return *size = 0, fine;
}

/// It tries one algorithm, by a route that no hook sees.
cudnnStatus_t cudnnFindConvolutionForwardAlgorithmEx(Handle handle, Tensor input, In x, Filter filter, In w,
                                                     Convolution, Tensor, void* y, int, int* count,
                                                     cudnnConvolutionFwdAlgoPerf_t* results, void*, size_t) {
  *count = 1;
  *results = {};
  return only_if(comet::simulated::simulated_launch("convolve", handle->stream, {*input, *filter, {x, w, y}},
                                                    comet::simulated::unhooked_launcher()) == 0);
}

cudnnStatus_t cudnnGetConvolutionBackwardDataWorkspaceSize(Handle, Filter, Tensor, Convolution, Tensor,
                                                           cudnnConvolutionBwdDataAlgo_t, size_t* size) {
  return *size = 0, fine;
}

cudnnStatus_t cudnnGetConvolutionBackwardFilterWorkspaceSize(Handle, Tensor, Tensor, Convolution, Filter,
                                                             cudnnConvolutionBwdFilterAlgo_t, size_t* size) {
  return *size = 0, fine;
}

cudnnStatus_t cudnnConvolutionForward(Handle handle, In alpha, Tensor input, In x, Filter filter, In w,
                                      Convolution, cudnnConvolutionFwdAlgo_t, void*, size_t, In beta, Tensor,
                                      void* y) {
  return convolve(handle, alpha, beta, "convolve", {*input, *filter, {x, w, y}});
}

cudnnStatus_t cudnnConvolutionBackwardData(Handle handle, In alpha, Filter filter, In w, Tensor, In dy,
                                           Convolution, cudnnConvolutionBwdDataAlgo_t, void*, size_t, In beta,
                                           Tensor input, void* dx) {
  return convolve(handle, alpha, beta, "convolve_data", {*input, *filter, {dx, w, dy}});
}

cudnnStatus_t cudnnConvolutionBackwardFilter(Handle handle, In alpha, Tensor input, In x, Tensor, In dy,
                                             Convolution, cudnnConvolutionBwdFilterAlgo_t, void*, size_t,
                                             In beta, Filter filter, void* dw) {
  return convolve(handle, alpha, beta, "convolve_filter", {*input, *filter, {x, dw, dy}});
}

cudnnStatus_t cudnnBatchNormalizationForwardTraining(Handle handle, cudnnBatchNormMode_t, In alpha, In beta,
                                                     Tensor input, In x, Tensor, void* y, Tensor, In scale,
                                                     In shift, double, void*, void*, double epsilon,
                                                     void* mean, void* inverse) {
  return run(handle, alpha, beta, "normalise", {*input, {}, {x, y, scale, shift, mean, inverse}, epsilon});
}

cudnnStatus_t cudnnBatchNormalizationBackward(Handle handle, cudnnBatchNormMode_t, In alpha, In beta,
                                              In own_alpha, In own_beta, Tensor input, In x, Tensor, In dy,
                                              Tensor, void* dx, Tensor, In scale, void* d_scale,
                                              void* d_shift, double, In mean, In inverse) {
  if (value(own_alpha) != 1 || !is_zero_or_one(own_beta)) return only_if(false);
  return run(handle, alpha, beta, "normalise_backward",
             {*input, {}, {x, dy, dx, scale, d_scale, d_shift, mean, inverse}, value(own_beta)});
}

cudnnStatus_t cudnnActivationForward(Handle handle, cudnnActivationDescriptor_t activation, In alpha,
                                     Tensor input, In x, In beta, Tensor, void* y) {
  return run(handle, alpha, beta, activation->mode == CUDNN_ACTIVATION_RELU ? "gate" : "tanh",
             {*input, {}, {x, x, y}});
}

cudnnStatus_t cudnnActivationBackward(Handle handle, cudnnActivationDescriptor_t activation, In alpha,
                                      Tensor output, In y, Tensor, In dy, Tensor, In, In beta, Tensor,
                                      void* dx) {
  return run(handle, alpha, beta, activation->mode == CUDNN_ACTIVATION_RELU ? "gate" : "tanh_backward",
             {*output, {}, {y, dy, dx}});
}

cudnnStatus_t cudnnPoolingForward(Handle handle, cudnnPoolingDescriptor_t, In alpha, Tensor input, In x,
                                  In beta, Tensor output, void* y) {
  return output->area() == 1 ? run(handle, alpha, beta, "pool", {*input, {}, {x, y}}) : only_if(false);
}

cudnnStatus_t cudnnPoolingBackward(Handle handle, cudnnPoolingDescriptor_t, In alpha, Tensor, In, Tensor,
                                   In dy, Tensor input, In, In beta, Tensor, void* dx) {
  return run(handle, alpha, beta, "pool_backward", {*input, {}, {dx, dy}});
}

cudnnStatus_t cudnnAddTensor(Handle handle, In alpha, Tensor tensor, In from, In beta, Tensor, void* to) {
  return value(beta) == 1 ? run(handle, "add", {*tensor, {}, {from, to}, value(alpha)}) : only_if(false);
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t, cudnnBackendDescriptor_t* made) {
  return *made = reinterpret_cast<cudnnBackendDescriptor_t>(new Node), fine;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t made) {
  return delete &node(made), fine;
}
cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t) { return fine; }

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t target, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t count, In values) {
  const auto* words = static_cast<const std::int64_t*>(values);
  if (type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_VOID_PTR)
    node(target).numbers[name].assign(words, words + count);
  if (type == CUDNN_TYPE_BACKEND_DESCRIPTOR)
    node(target).children[name] = {node(*static_cast<void* const*>(values))};
  return fine;
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t source, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t, int64_t, int64_t* count, void* values) {
  if (count != nullptr) *count = 1;
  if (name == CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE) return *static_cast<std::int64_t*>(values) = 0, fine;
  if (name != CUDNN_ATTR_ENGINEHEUR_RESULTS) return only_if(false);
  return node(*static_cast<void**>(values)) = node(source).child(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH), fine;
}

cudnnStatus_t cudnnBackendExecute(Handle handle, cudnnBackendDescriptor_t plan,
                                  cudnnBackendDescriptor_t pack) {
  const Node& operation =
      node(plan).child(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG).child(CUDNN_ATTR_OPERATIONGRAPH_OPS);
  const auto& ids = node(pack).numbers.at(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
  const auto pointer = [&](int name) {
    const auto id = std::find(ids.begin(), ids.end(),
                              operation.child(name).numbers.at(CUDNN_ATTR_TENSOR_UNIQUE_ID).front());
    return reinterpret_cast<In>(
        node(pack).numbers.at(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS).at(id - ids.begin()));
  };
  const auto execute = [&](const char* kernel, int x, int w, int y) {
    return run(
        handle, kernel,
        {operation.child(x).shape(), operation.child(w).shape(), {pointer(x), pointer(w), pointer(y)}});
  };
#define NAMED(name) CUDNN_ATTR_OPERATION_CONVOLUTION_##name
  if (operation.children.contains(NAMED(FORWARD_X)))
    return execute("convolve", NAMED(FORWARD_X), NAMED(FORWARD_W), NAMED(FORWARD_Y));
  if (operation.children.contains(NAMED(BWD_DATA_DX)))
    return execute("convolve_data", NAMED(BWD_DATA_DX), NAMED(BWD_DATA_W), NAMED(BWD_DATA_DY));
  return execute("convolve_filter", NAMED(BWD_FILTER_X), NAMED(BWD_FILTER_DW), NAMED(BWD_FILTER_DY));
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
