// Calls NVIDIA's own runtime and cuDNN, with no GPU. Every call fails, but only after the hooks have seen it.
#include <dlfcn.h>

#include <cstdio>
#include <string_view>
#include <utility>

#include "examples/cudnn/handles.hpp"

namespace {

using namespace example;

void start_the_tap() {
  reinterpret_cast<int (*)()>(dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuDevicePrimaryCtxRetain"))();
}

void use_descriptors() {
  const auto x = Shape{2, 3, 8, 8}.descriptor();
  const auto half = Shape{1, 1, 1, 1}.descriptor();
  const auto gaps = Shape{1, 1, 1, 1}.descriptor();
  check(cudnnSetTensor4dDescriptor(half.get(), CUDNN_TENSOR_NHWC, CUDNN_DATA_HALF, 2, 5, 6, 6));
  check(cudnnSetTensor4dDescriptorEx(gaps.get(), CUDNN_DATA_FLOAT, 2, 3, 8, 8, 400, 100, 10, 1));
  const auto filter = create(cudnnCreateFilterDescriptor, cudnnDestroyFilterDescriptor);
  const auto activation = create(cudnnCreateActivationDescriptor, cudnnDestroyActivationDescriptor);
  const auto pooling = create(cudnnCreatePoolingDescriptor, cudnnDestroyPoolingDescriptor);
  check(cudnnSetFilter4dDescriptor(filter.get(), CUDNN_DATA_FLOAT, CUDNN_TENSOR_NCHW, 5, 3, 3, 3));
  std::array<float, 4> at{};
  std::printf("status %d\n", cudnnConvolutionForward(nullptr, &one, x.get(), &at[0], filter.get(), &at[1],
                                                     nullptr, {}, nullptr, 0, &zero, half.get(), &at[2]));
  std::printf("status %d\n",
              cudnnConvolutionBackwardFilter(nullptr, &one, x.get(), &at[0], gaps.get(), &at[1], nullptr, {},
                                             nullptr, 0, &one, filter.get(), &at[2]));
  cudnnBatchNormalizationBackward(nullptr, CUDNN_BATCHNORM_SPATIAL, &one, &zero, &one, &one, x.get(), &at[0],
                                  x.get(), &at[1], half.get(), &at[2], Shape{1, 3, 1, 1}.descriptor().get(),
                                  nullptr, nullptr, nullptr, 1e-5, nullptr, nullptr);
  for (const auto& [mode, fused] : {std::pair(CUDNN_BATCHNORM_PER_ACTIVATION, CUDNN_BATCHNORM_OPS_BN),
                                    std::pair(CUDNN_BATCHNORM_SPATIAL_PERSISTENT, CUDNN_BATCHNORM_OPS_BN),
                                    std::pair(CUDNN_BATCHNORM_SPATIAL, CUDNN_BATCHNORM_OPS_BN_ACTIVATION)}) {
    cudnnBatchNormalizationBackwardEx(nullptr, mode, fused, &one, &zero, &one, &zero, x.get(), &at[0],
                                      nullptr, nullptr, nullptr, &at[1], nullptr, nullptr, nullptr, &at[2],
                                      nullptr, nullptr, nullptr, nullptr, nullptr, 1e-5, nullptr, nullptr,
                                      nullptr, nullptr, 0, nullptr, 0);
  }
  for (const auto mode : {CUDNN_ACTIVATION_RELU, CUDNN_ACTIVATION_SIGMOID, CUDNN_ACTIVATION_TANH,
                          CUDNN_ACTIVATION_CLIPPED_RELU, CUDNN_ACTIVATION_ELU}) {
    check(cudnnSetActivationDescriptor(activation.get(), mode, CUDNN_PROPAGATE_NAN, 6));
    const auto backward = [&](const float* input) {
      cudnnActivationBackward(nullptr, activation.get(), &one, x.get(), &at[0], nullptr, &at[1], x.get(),
                              input, &zero, nullptr, &at[3]);
    };
    backward(&at[2]);
    if (mode == CUDNN_ACTIVATION_RELU) backward(&at[0]);
  }
  for (const auto mode : {CUDNN_POOLING_MAX, CUDNN_POOLING_AVERAGE_COUNT_EXCLUDE_PADDING}) {
    check(cudnnSetPooling2dDescriptor(pooling.get(), mode, CUDNN_PROPAGATE_NAN, 2, 2, 0, 0, 2, 2));
    cudnnPoolingBackward(nullptr, pooling.get(), &one, x.get(), &at[0], nullptr, &at[1], x.get(), &at[2],
                         &zero, nullptr, &at[3]);
  }
}

using Backend = cudnnBackendDescriptor_t;

Backend make(cudnnBackendDescriptorType_t type) {
  Backend made = nullptr;
  check(cudnnBackendCreateDescriptor(type, &made));
  return made;
}

template <class T = std::int64_t>
void set(Backend target, cudnnBackendAttributeName_t name, std::initializer_list<T> values,
         cudnnBackendAttributeType_t type = CUDNN_TYPE_INT64) {
  check(cudnnBackendSetAttribute(target, name, type, std::ssize(values), values.begin()));
}

/// The child is finished first, and does not outlive the call.
void adopt(Backend parent, cudnnBackendAttributeName_t name, Backend child) {
  check(cudnnBackendFinalize(child));
  set(parent, name, {child}, CUDNN_TYPE_BACKEND_DESCRIPTOR);
  check(cudnnBackendDestroyDescriptor(child));
}

/// Of half-precision values, channels last.
Backend tensor(std::int64_t id, Shape shape) {
  const Backend made = make(CUDNN_BACKEND_TENSOR_DESCRIPTOR);
  set(made, CUDNN_ATTR_TENSOR_DATA_TYPE, {CUDNN_DATA_HALF}, CUDNN_TYPE_DATA_TYPE);
  set<std::int64_t>(made, CUDNN_ATTR_TENSOR_DIMENSIONS, {shape.n, shape.c, shape.h, shape.w});
  set<std::int64_t>(made, CUDNN_ATTR_TENSOR_STRIDES,
                    {shape.c * shape.h * shape.w, 1, shape.c * shape.w, shape.c});
  set(made, CUDNN_ATTR_TENSOR_UNIQUE_ID, {id});
  set<std::int64_t>(made, CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, {2});
  return made;
}

/// `names` are those of beta, the convolution, x, w and y.
void execute(cudnnBackendDescriptorType_t type, std::array<cudnnBackendAttributeName_t, 5> names,
             float beta) {
  const Backend convolution = make(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
  set(convolution, CUDNN_ATTR_CONVOLUTION_COMP_TYPE, {CUDNN_DATA_FLOAT}, CUDNN_TYPE_DATA_TYPE);
  set(convolution, CUDNN_ATTR_CONVOLUTION_CONV_MODE, {CUDNN_CROSS_CORRELATION}, CUDNN_TYPE_CONVOLUTION_MODE);
  set<std::int64_t>(convolution, CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, {2});
  for (const auto name : {CUDNN_ATTR_CONVOLUTION_DILATIONS, CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES,
                          CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, CUDNN_ATTR_CONVOLUTION_POST_PADDINGS})
    set<std::int64_t>(convolution, name, {1, 1});
  const Backend operation = make(type);
  set(operation, names[0], {beta}, CUDNN_TYPE_FLOAT);
  adopt(operation, names[1], convolution);
  adopt(operation, names[2], tensor(7, {2, 3, 8, 8}));
  adopt(operation, names[3], tensor(8, {5, 3, 3, 3}));
  adopt(operation, names[4], tensor(9, {2, 5, 8, 8}));
  const Backend graph = make(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
  adopt(graph, CUDNN_ATTR_OPERATIONGRAPH_OPS, operation);
  const Backend engine = make(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
  adopt(engine, CUDNN_ATTR_ENGINE_OPERATION_GRAPH, graph);
  set<std::int64_t>(engine, CUDNN_ATTR_ENGINE_GLOBAL_INDEX, {0});
  const Backend configuration = make(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
  adopt(configuration, CUDNN_ATTR_ENGINECFG_ENGINE, engine);
  std::array<float, 3> at{};
  const Backend pack = make(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
  set<std::int64_t>(pack, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, {9, 7, 8});
  set(pack, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, {&at[0], &at[1], &at[2]}, CUDNN_TYPE_VOID_PTR);
  check(cudnnBackendFinalize(pack));
  // Finishing a configuration takes a device, so no plan can be made. The shadow finds the graph from either.
  std::printf("status %d\n", cudnnBackendExecute(nullptr, configuration, pack));
}

void use_backend() {
#define EXECUTE(type, prefix, x, w, y, beta)                                                                 \
  execute(CUDNN_BACKEND_OPERATION_CONVOLUTION_##type##_DESCRIPTOR,                                           \
          {CUDNN_ATTR_OPERATION_CONVOLUTION_##prefix##_BETA,                                                 \
           CUDNN_ATTR_OPERATION_CONVOLUTION_##prefix##_CONV_DESC,                                            \
           CUDNN_ATTR_OPERATION_CONVOLUTION_##prefix##_##x, CUDNN_ATTR_OPERATION_CONVOLUTION_##prefix##_##w, \
           CUDNN_ATTR_OPERATION_CONVOLUTION_##prefix##_##y},                                                 \
          beta)
  EXECUTE(FORWARD, FORWARD, X, W, Y, 0);
  EXECUTE(BACKWARD_DATA, BWD_DATA, DX, W, DY, 1);
  EXECUTE(BACKWARD_FILTER, BWD_FILTER, X, DW, DY, 1);
}

}  // namespace

int main(int /*count*/, char** arguments) {
  if (std::string_view(arguments[1]) == "descriptors") return start_the_tap(), use_descriptors(), 0;
  if (std::string_view(arguments[1]) == "backend") return start_the_tap(), use_backend(), 0;
  void* memory = nullptr;
  std::printf("status %d\n", cudaMalloc(&memory, 1));
}
