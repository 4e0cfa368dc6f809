// Trains the example's network, and does something unforeseen once the tap has learnt its order.
// What it prints must not depend on the tap. It runs on the simulated libraries alone.
#include <cublas_v2.h>

#include <barrier>
#include <chrono>
#include <cinttypes>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <thread>

#include "examples/cudnn/network.hpp"
#include "tests/cudnn/simulated/driver.hpp"
#include "tests/cudnn/simulated/kernels.hpp"

namespace {

using namespace example;
using comet::simulated::unhooked_launcher;

constexpr int batch = 2;
constexpr int channels = 4;
constexpr int area = side * side;
constexpr std::size_t count = std::size_t{batch} * channels * area;
constexpr int surprise = 5;

double forward(Network& network, int step, int size = batch) {
  std::vector<float> images(static_cast<std::size_t>(size) * area);
  std::vector<std::uint8_t> labels(static_cast<std::size_t>(size), static_cast<std::uint8_t>(step % classes));
  for (std::size_t index = 0; index < images.size(); ++index)
    images[index] = std::sin(0.01F * static_cast<float>(index * index % 997 * step));
  network.forward(images);
  return network.loss(labels);
}

void print(const std::vector<float>& values) {
  std::printf("values");
  for (const float value : values) std::printf(" %.9g", value);
  std::printf("\n");
}

/// Adds one image's worth of values to another, with a kernel that cuDNN's API does not describe.
void add(Network& network, const float* from, float* to, void* launcher = nullptr) {
  using Launch = decltype(&comet::simulated::simulated_launch);
  const auto launch = reinterpret_cast<Launch>(dlsym(RTLD_DEFAULT, "simulated_launch"));
  if (launch("add", network.stream(), {{1, 1, side, side}, {}, {from, to}, 1}, launcher) != 0)
    throw std::runtime_error("a launch failed");
}

/// Multiplies two parts of a buffer in each way that the tap knows, and prints the products if asked to.
void multiply(Network& network, const float* from, bool prints = true) {
  constexpr int n = 4;
  constexpr auto plain = CUBLAS_OP_N;
  constexpr auto type = CUDA_R_32F;
  const Floats products = allocate(std::size_t{4} * n * n);
  const auto to = [&](int index) { return products.get() + index * n * n; };
  const float* a = from + area / 2;
  const float* b = from + area;
  cublasHandle_t handle = nullptr;
  cublasCreate(&handle);
  cublasSetStream(handle, network.stream());
  const std::array statuses{
      cublasSgemm(handle, plain, plain, n, n, n, &one, a, n, b, n, &zero, to(0), n),
      cublasSgemmStridedBatched(handle, plain, plain, n, n, n, &one, b, n, 0, a, n, 0, &zero, to(1), n, 0, 1),
      cublasGemmEx(handle, plain, plain, n, n, n, &one, a, type, n, a, type, n, &zero, to(2), type, n,
                   CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT),
      cublasGemmStridedBatchedEx(handle, plain, plain, n, n, n, &one, b, type, n, 0, b, type, n, 0, &zero,
                                 to(3), type, n, 0, 1, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT)};
  cublasDestroy(handle);
  if (statuses != decltype(statuses){}) throw std::runtime_error("a product failed");
  if (prints) print(network.download(products.get(), std::size_t{4} * n * n));
}

/// Runs a ReLU, forward or backward, on the second half of an allocation.
void use_pool(Network& network, bool backward) {
  static const Floats pool = allocate(2 * count);
  float* x = pool.get() + count;
  const auto cudnn = create(cudnnCreate, cudnnDestroy);
  const auto relu = create(cudnnCreateActivationDescriptor, cudnnDestroyActivationDescriptor);
  const auto shape = Shape{batch, channels, side, side}.descriptor();
  auto* const d = shape.get();
  check(cudnnSetStream(cudnn.get(), network.stream()));
  check(cudnnSetActivationDescriptor(relu.get(), CUDNN_ACTIVATION_RELU, CUDNN_PROPAGATE_NAN, 0));
  check(backward ? cudnnActivationBackward(cudnn.get(), relu.get(), &one, d, x, d, pool.get(), d, x, &zero, d,
                                           pool.get())
                 : cudnnActivationForward(cudnn.get(), relu.get(), &one, d, x, &zero, d, x));
}

/// Sends uploaded data through tanh and, a step later, back. Only its start is ever uploaded again.
void use_resident_data(Network& network, int step) {
  static const Floats data = allocate(count);
  static const Floats output = allocate(count);
  static const Floats gradient = allocate(count);
  const auto cudnn = create(cudnnCreate, cudnnDestroy);
  const auto smooth = create(cudnnCreateActivationDescriptor, cudnnDestroyActivationDescriptor);
  const auto shape = Shape{batch, channels, side, side}.descriptor();
  auto* const d = shape.get();
  check(cudnnSetStream(cudnn.get(), network.stream()));
  check(cudnnSetActivationDescriptor(smooth.get(), CUDNN_ACTIVATION_TANH, CUDNN_PROPAGATE_NAN, 0));
  if (step > 1) {
    check(cudnnActivationBackward(cudnn.get(), smooth.get(), &one, d, output.get(), d, gradient.get(), d,
                                  data.get(), &zero, d, gradient.get()));
  }
  std::vector<float> values(step == 1 ? count : area);
  for (std::size_t index = 0; index < values.size(); ++index)
    values[index] = std::sin(static_cast<float>(index));
  const auto upload = [&](const Floats& to) {
    check(cudaMemcpyAsync(to.get(), values.data(), values.size() * sizeof(float), cudaMemcpyHostToDevice,
                          network.stream()));
  };
  upload(data);
  upload(gradient);
  if (step == surprise + 3) print(network.download(data.get(), count));
  check(cudnnActivationForward(cudnn.get(), smooth.get(), &one, d, data.get(), &zero, d, output.get()));
}

/// Forward and backward through a transposed convolution, between two ordinary ones. Prints its weights'
/// gradient.
void use_transposed_layer(Network& network) {
  static const Floats weights = allocate(std::size_t{channels} * channels);
  static const Floats gradient = allocate(std::size_t{channels} * channels);
  static const Floats output = allocate(count);
  static const Floats input_gradient = allocate(count);
  const auto cudnn = create(cudnnCreate, cudnnDestroy);
  check(cudnnSetStream(cudnn.get(), network.stream()));
  const auto layer =
      legacy_convolution(cudnn.get(), {batch, channels, side, side}, {channels, channels, 1, 1});
  const std::vector<float> values(std::size_t{channels} * channels, 0.25F);
  check(cudaMemcpyAsync(weights.get(), values.data(), values.size() * sizeof(float), cudaMemcpyHostToDevice,
                        network.stream()));
  float* input = network.activation(3).get();
  layer->backward_data(output.get(), weights.get(), input);
  layer->backward_filter(output.get(), gradient.get(), input);
  layer->forward(output.get(), weights.get(), input_gradient.get());
  print(network.download(gradient.get(), values.size()));
}

/// Has cuDNN try its algorithms on an activation.
void find_algorithm(Network& network) {
  const auto cudnn = create(cudnnCreate, cudnnDestroy);
  const auto filter = create(cudnnCreateFilterDescriptor, cudnnDestroyFilterDescriptor);
  const auto shape = Shape{batch, channels, side, side}.descriptor();
  check(cudnnSetStream(cudnn.get(), network.stream()));
  check(cudnnSetFilter4dDescriptor(filter.get(), CUDNN_DATA_FLOAT, CUDNN_TENSOR_NCHW, channels, channels, 1,
                                   1));
  const Floats output = allocate(count);
  int found = 0;
  cudnnConvolutionFwdAlgoPerf_t best{};
  check(cudnnFindConvolutionForwardAlgorithmEx(cudnn.get(), shape.get(), network.activation(1).get(),
                                               filter.get(), network.activation(0).get(), nullptr,
                                               shape.get(), output.get(), 1, &found, &best, nullptr, 0));
  print(network.download(output.get(), area));
}

/// Runs a layer whose buffers cannot all be on the device, and goes on without it.
void try_large_layer(Network& network) {
  constexpr int samples = 32;
  const auto cudnn = create(cudnnCreate, cudnnDestroy);
  check(cudnnSetStream(cudnn.get(), network.stream()));
  try {
    const Floats input = allocate(count / batch * samples);
    const Floats output = allocate(count / batch * samples);
    legacy_convolution(cudnn.get(), {samples, channels, side, side}, {channels, channels, 1, 1})
        ->forward(input.get(), network.activation(0).get(), output.get());
  } catch (const std::runtime_error&) {
    std::printf("no room\n");
  }
}

/// What another library or device may do with a buffer, once it has been let in.
void touch_unseen(Network& network) {
  float* address = network.activation(1).get();
  add(network, address, address, unhooked_launcher());
}

/// Each runs between the forward and the backward pass of every step.
using Scenario = std::function<void(Network& network, int step)>;

template <class Body>
Scenario once(Body body) {
  return [=](Network& network, int step) {
    if (step == surprise) body(network);
  };
}

const std::map<std::string, Scenario> scenarios{
    {"nothing", [](Network& /*network*/, int /*step*/) {}},
    {"two_threads",
     [](Network& /*network*/, int /*step*/) {
       static std::barrier both_hold_activations(2);
       both_hold_activations.arrive_and_wait();
     }},
    {"validates",
     [](Network& network, int step) {
       if (step < surprise) return;
       std::printf("validation %.9g %.9g\n", forward(network, 50), forward(network, 51, 1));
       forward(network, step);
     }},
    {"changes_batch",
     [](Network& network, int step) {
       if (step >= surprise && step % 2 == 1) forward(network, step, 1);
     }},
    {"copies_once",
     once([](Network& network) { print(network.download(network.activation(1).get(), count)); })},
    {"copies_always",
     [](Network& network, int /*step*/) { print(network.download(network.activation(1).get(), count)); }},
    {"interior_pointer", once([](Network& network) {
       float* inside = network.activation(1).get() + 3 * area;
       add(network, network.activation(0).get() + area, inside);
       print(network.download(inside, area));
     })},
    {"other_stream", once([](Network& network) {
       std::thread([&] {
         cudaStream_t stream = nullptr;
         std::vector<float> copy(count);
         check(cudaStreamCreate(&stream));
         check(cudaMemcpyAsync(copy.data(), network.activation(1).get(), count * sizeof(float),
                               cudaMemcpyDeviceToHost, stream));
         check(cudaStreamSynchronize(stream));
         print(copy);
       }).join();
     })},
    // Another forward pass frees the first one's buffers in the backend mode, and overwrites them otherwise.
    {"frees", once([](Network& network) { forward(network, 50); })},
    {"address_table",
     [](Network& network, int step) {
       static const Floats table = allocate(2);
       float* address = network.activation(1).get();
       check(
           cudaMemcpyAsync(table.get(), &address, sizeof address, cudaMemcpyHostToDevice, network.stream()));
       forward(network, step);
       // The hooks cannot see this launch, as they cannot see a kernel follow the table.
       if (step >= surprise) add(network, address, address, unhooked_launcher());
     }},
    {"unseen_launch",
     [](Network& network, int step) {
       if (step == 1 || step >= surprise) touch_unseen(network);
     }},
    {"hidden_allocation",
     [](Network& network, int step) {
       if (step > 1) return;
       const Floats hidden = allocate(count);
       const Floats small = allocate(area);
       add(network, small.get(), small.get());
       add(network, hidden.get(), hidden.get(), unhooked_launcher());
     }},
    {"infers",
     [](Network& network, int step) {
       for (int pass = 0; step == 1 && pass < 6; ++pass) {
         forward(network, step);
         check(cudaDeviceSynchronize());
       }
     }},
    {"multiplies_once", once([](Network& network) { multiply(network, network.activation(1).get()); })},
    {"multiplies_always",
     [](Network& network, int /*step*/) { multiply(network, network.activation(1).get()); }},
    {"long_head",
     [](Network& network, int /*step*/) {
       const Floats small = allocate(std::size_t{2} * area);
       for (int round = 0; round < 5; ++round) multiply(network, small.get(), false);
     }},
    {"own_kernel",
     [](Network& network, int /*step*/) {
       float* address = network.activation(1).get();
       add(network, address, address);
     }},
    {"pool",
     [](Network& network, int /*step*/) {
       for (const bool backward : {false, true}) use_pool(network, backward);
     }},
    {"transposed", [](Network& network, int /*step*/) { use_transposed_layer(network); }},
    {"finds_algorithm", once(find_algorithm)},
    {"runs_out", once(try_large_layer)},
    {"loads_library", once([](Network& network) {
       using Download = int (*)(void*, const void*, std::size_t, cudaStream_t);
       const auto download = reinterpret_cast<Download>(dlsym(dlopen(LATE_LIBRARY, RTLD_LAZY), "download"));
       std::vector<float> copy(count);
       if (download(copy.data(), network.activation(1).get(), count * sizeof(float), network.stream()) != 0)
         throw std::runtime_error("the copy failed");
       print(copy);
     })},
    // The first backward pass has the tap look up functions, while a constructor is about to call it.
    {"loads_meanwhile",
     [](Network& /*network*/, int step) {
       static std::jthread loading;
       loading = step > 1 ? std::jthread() : std::jthread([] { dlopen(LATE_LIBRARY, RTLD_NOW); });
       if (step == 1) std::this_thread::sleep_for(std::chrono::milliseconds(100));
     }},
    {"allocates_in_pool", once([](Network& network) {
       CUmemoryPool pool = nullptr;
       CUdeviceptr address = 0;
       DRIVER(cuDeviceGetDefaultMemPool)(&pool, 0);
       std::printf("status %d\n", DRIVER(cuMemAllocFromPoolAsync)(&address, 8 * count * sizeof(float), pool,
                                                                  network.stream()));
       if (address != 0) DRIVER(cuMemFreeAsync)(address, network.stream());
     })},
    {"shares_pool", once([](Network& network) {
       CUmemoryPool pool = nullptr;
       DRIVER(cuDeviceGetDefaultMemPool)(&pool, 0);
       const CUmemAccessDesc grant{{CU_MEM_LOCATION_TYPE_DEVICE, 1}, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
       const std::array grants{
           grant, CUmemAccessDesc{{CU_MEM_LOCATION_TYPE_DEVICE, 0}, CU_MEM_ACCESS_FLAGS_PROT_NONE}};
       DRIVER(cuMemPoolSetAccess)(pool, grants.data(), grants.size());
       touch_unseen(network);
     })},
    {"resident_data", use_resident_data},
    {"asks_what_is_free",
     [](Network& /*network*/, int step) {
       const auto room = [] {
         std::size_t unused = 0;
         std::size_t total = 0;
         DRIVER(cuMemGetInfo)(&unused, &total);
         return unused;
       };
       const std::size_t before = room();
       const Floats unused = allocate(count);
       if (step == 1) std::printf("taken %zu left %zu\n", before - room(), room());
     }},
    {"nccl", once([](Network& network) {
       using Start = int (*)(const int**, int, const int*);
       const int device = 0;
       const int* communicator = nullptr;
       const auto start = reinterpret_cast<Start>(dlsym(dlopen("libnccl.so.2", RTLD_NOW), "ncclCommInitAll"));
       if (start(&communicator, 1, &device) != 0 || communicator != &device)
         throw std::runtime_error("NCCL failed");
       touch_unseen(network);
     })},
    {"shares", once([](Network& network) {
       const Floats small = allocate(area);
       CUipcMemHandle handle{};
       std::printf("status %d\n",
                   DRIVER(cuIpcGetMemHandle)(&handle, reinterpret_cast<CUdeviceptr>(small.get())));
       touch_unseen(network);
     })},
    {"peer", once([](Network& network) {
       CUcontext other = nullptr;
       DRIVER(cuDevicePrimaryCtxRetain)(&other, 1);
       if (DRIVER(cuCtxEnablePeerAccess)(other, 0) != 0) throw std::runtime_error("no peer access");
       touch_unseen(network);
     })},
    {"allocates_in_order",
     [](Network& network, int /*step*/) {
       CUdeviceptr copy = 0;
       const auto source = reinterpret_cast<CUdeviceptr>(network.activation(1).get());
       DRIVER(cuMemAllocAsync)(&copy, count * sizeof(float), network.stream());
       DRIVER(cuMemcpyDtoDAsync)(copy, source, count * sizeof(float), network.stream());
       DRIVER(cuMemsetD32Async)(source, 0, count, network.stream());
       print(network.download(reinterpret_cast<float*>(copy), count));
       DRIVER(cuMemFreeAsync)(copy, network.stream());
     }},
    {"clears", once([](Network& network) {
       for (const int layer : {0, 1}) {
         float* values = network.activation(layer).get();
         DRIVER(cuMemsetD32Async)
         (reinterpret_cast<CUdeviceptr>(values), 0, layer == 0 ? count : area, network.stream());
         print(network.download(values, count));
       }
     })},
    {"driver_fails", once([](Network& /*network*/) {
       const auto fail_after =
           reinterpret_cast<void (*)(std::size_t)>(dlsym(RTLD_DEFAULT, "comet_fail_after"));
       fail_after(std::stoul(std::getenv("SIMULATED_FAILURE")));
     })},
    {"captures", once([](Network& network) {
       cudaStream_t stream = nullptr;
       check(cudaStreamCreate(&stream));
       DRIVER(cuStreamBeginCapture)(stream, CU_STREAM_CAPTURE_MODE_RELAXED);
       CUgraph graph = nullptr;
       DRIVER(cuStreamEndCapture)(stream, &graph);
       touch_unseen(network);
     })},
};

std::uint64_t train(bool backend, const Scenario& scenario) {
  Network network({.backend = backend, .batch = batch, .layers = 4, .channels = channels});
  for (int step = 1; step <= surprise + 3; ++step) {
    forward(network, step);
    scenario(network, step);
    network.backward();
  }
  forward(network, 50);  // So the destructor frees buffers that are stored.
  return network.digest();
}

}  // namespace

int main(int /*count*/, char** arguments) try {
  const std::string name = arguments[1];
  const bool backend = std::string(arguments[2]) == "backend";
  std::uint64_t second = 0;
  std::jthread other;
  if (name == "two_threads") other = std::jthread([&] { second = train(!backend, scenarios.at(name)); });
  const std::uint64_t first = train(backend, scenarios.at(name));
  other = {};
  cudaDeviceSynchronize();
  std::printf("weights %016" PRIx64 " %016" PRIx64 "\n", first, second);
} catch (const std::runtime_error& error) {
  std::printf("failed: %s\n", error.what());
}
