#include "interposer/cuda/calls/operation.hpp"

#include <dlfcn.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <stdexcept>

#include "interposer/cuda/nvidia/constants.hpp"

namespace comet::tap {
namespace {

using namespace nvidia;

// A table of addresses is small. Larger uploads are data, and too slow to search.
constexpr std::size_t largest_searched_upload = 64 << 10;
constexpr int most_dimensions = 8;

void search(const void* start, std::size_t size, Access access, Operation& operation) {
  // No allocation lies this low or high, and that rules out most words.
  constexpr Address lowest = 1ULL << 20;
  constexpr Address highest = 1ULL << 57;
  for (std::size_t offset = 0; offset + sizeof(Address) <= size; offset += 4) {
    Address word = 0;
    std::memcpy(&word, static_cast<const std::byte*>(start) + offset, sizeof word);
    if (word >= lowest && word < highest) operation.operands.push_back({word, access});
  }
}

/// The source may be device memory, so the kernel reads it for us, unless a sandbox forbids that.
void search_upload(const Hook& hook, void* source, std::size_t size, Operation& operation) {
  if (size > largest_searched_upload) return;
  std::vector<std::byte> copy(size);
  const iovec to{copy.data(), size};
  const iovec from{source, size};
  const ssize_t read = process_vm_readv(getpid(), &to, 1, &from, 1, 0);
  if (read > 0) search(copy.data(), static_cast<std::size_t>(read), Access::pin, operation);
  if (read >= 0 || errno == EFAULT) return;
  if (std::strstr(hook.name, "HtoD") == nullptr)
    throw std::runtime_error("process_vm_readv is refused, so a copy cannot be searched for addresses");
  search(source, size, Access::pin, operation);
}

void search_parameters(void* function, void* const* parameters, Operation& operation) {
  using Layout = int (*)(void*, std::size_t, std::size_t*, std::size_t*);
  // The handle may be of either kind.
  static const std::array layouts{reinterpret_cast<Layout>(cuda::find_in_driver("cuFuncGetParamInfo")),
                                  reinterpret_cast<Layout>(cuda::find_in_driver("cuKernelGetParamInfo"))};
  bool has_none = false;
  for (const Layout layout : layouts) {
    std::size_t index = 0;
    std::size_t offset = 0;
    std::size_t size = 0;
    int status = 0;
    for (; (status = layout(function, index, &offset, &size)) == cuda::success; ++index) {
      search(parameters[index], size, Access::unknown, operation);
    }
    if (index > 0 && status == invalid_value) return;
    has_none |= status == invalid_value;
  }
  if (!has_none) throw std::runtime_error("the driver does not tell a kernel's parameters");
}

bool is_extended(const Call& launch) { return std::strcmp(launch.hook().name, "cuLaunchKernelEx") == 0; }

Operation describe_launch(const Call& call) {
  Operation operation{"Kernel", Kind::launch, stream_of(call)};
  const bool extended = is_extended(call);
  if (auto* const* parameters = call.get<void* const*>(extended ? 2 : 9)) {
    search_parameters(call.get<void*>(extended ? 1 : 0), parameters, operation);
  }
  const void* buffer = nullptr;
  std::size_t size = 0;
  for (const auto* extra = call.get<const Address*>(extended ? 3 : 10); extra && *extra != 0; extra += 2) {
    if (*extra == extra_buffer) {
      buffer = cuda::pointer_to<void>(extra[1]);
    } else if (*extra == extra_size) {
      size = *cuda::pointer_to<std::size_t>(extra[1]);
    } else {
      throw std::runtime_error("a kernel's parameters come in an unknown form");
    }
  }
  if (buffer != nullptr) search(buffer, size, Access::unknown, operation);
  return operation;
}

/// Asks cuDNN about its legacy descriptors. One that it rejects describes nothing.
class Descriptors {
 public:
  explicit Descriptors(const Call& call) : call_(call) {}

  [[nodiscard]] Tensor tensor(void* descriptor) const {
    static auto* get = find<int(void*, int, int*, int*, int*, int*)>("cudnnGetTensorNdDescriptor");
    int type = -1;
    int count = 0;
    std::array<int, most_dimensions> shape{};
    std::array<int, most_dimensions> strides{};
    if (!descriptor || get(descriptor, most_dimensions, &type, &count, shape.data(), strides.data()) != 0)
      return {};
    return {type, widen(shape, count), widen(strides, count)};
  }

  /// Its strides are those of any dense layout, which is all that statistics need.
  [[nodiscard]] Tensor filter(void* descriptor) const {
    static auto* get = find<int(void*, int, int*, int*, int*, int*)>("cudnnGetFilterNdDescriptor");
    int type = -1;
    int format = 0;
    int count = 0;
    std::array<int, most_dimensions> extents{};
    if (!descriptor || get(descriptor, most_dimensions, &type, &format, &count, extents.data()) != 0)
      return {};
    const auto shape = widen(extents, count);
    std::vector<std::int64_t> strides(shape.size(), 1);
    for (std::size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * shape[axis];
    return {type, shape, strides};
  }

  [[nodiscard]] Role activation(void* descriptor) const {
    static auto* get = find<int(void*, int*, int*, double*)>("cudnnGetActivationDescriptor");
    int mode = -1;
    int nans = 0;
    double coefficient = 0;
    if (!descriptor || get(descriptor, &mode, &nans, &coefficient) != 0) return Role::delicate;
    return mode == relu                                 ? Role::interval
           : mode == sigmoid || mode == tanh_activation ? Role::smooth
                                                        : Role::delicate;
  }

  /// Backward finds a maximum again by comparing the input with the output.
  [[nodiscard]] Role pooling(void* descriptor) const {
    static auto* get =
        find<int(void*, int, int*, int*, int*, int*, int*, int*)>("cudnnGetPoolingNdDescriptor");
    int mode = -1;
    int nans = 0;
    int count = 0;
    std::array<std::array<int, most_dimensions>, 3> window{};
    if (!descriptor ||
        get(descriptor, 3, &mode, &nans, &count, window[0].data(), window[1].data(), window[2].data()) != 0) {
      return Role::delicate;
    }
    return mode == average_with_padding || mode == average_without_padding ? Role::shape : Role::delicate;
  }

 private:
  template <class Function>
  Function* find(const char* symbol) const {
    return reinterpret_cast<Function*>(function_beside(call_, symbol));
  }

  static std::vector<std::int64_t> widen(const std::array<int, most_dimensions>& values, int count) {
    return {values.begin(), values.begin() + std::clamp(count, 0, most_dimensions)};
  }

  const Call& call_;
};

const char* layer_of(const Hook& hook) {
  for (const char* layer : {"Convolution", "BatchNorm", "Activation", "Pooling"}) {
    if (std::strstr(hook.name, layer) != nullptr) return layer;
  }
  return hook.name;
}

/// Reads a signature from left to right.
class Reading {
 public:
  explicit Reading(const Call& call) : call_(call), descriptors_(call) {}

  Operation finish() && {
    const Hook& hook = call_.hook();
    operation_ = {layer_of(hook), hook.kind,
                  hook.library == Library::driver ? stream_of(call_) : stream_of_handle(call_)};
    for (std::size_t index = 0; hook.signature[index] != 0; ++index) take(hook.signature[index], index);
    return std::move(operation_);
  }

 private:
  void take(char letter, std::size_t index) {
    auto* pointer = call_.get<void*>(index);
    const auto add = [&](Access access, Role role = Role::delicate, bool described = false) {
      operation_.operands.push_back({call_.get(index), access, letter, described ? tensor_.size : 0, role,
                                     described ? tensor_ : Tensor{}});
    };
    switch (letter) {
      case 'd':
        tensor_ = descriptors_.tensor(pointer);
        return;
      case 'F':
        tensor_ = descriptors_.filter(pointer);
        return;
      case 'A':
        role_ = descriptors_.activation(pointer);
        return;
      case 'L':
        role_ = descriptors_.pooling(pointer);
        return;
      case 'M':
        role_ = call_.get<int>(index) == per_activation ? Role::delicate : Role::batch_norm;
        return;
      case 'O':  // A fused activation works its input out again from this one's.
        if (call_.get<int>(index) != batch_norm_alone) role_ = Role::delicate;
        return;
      case 'b':
        beta_ = static_cast<const float*>(pointer);
        return;
      case 'B':
        weight_beta_ = static_cast<const float*>(pointer);
        return;
      case 'S':
        return search(pointer, pointer ? copy_2d_size : 0, Access::unknown, operation_);
      case 'T':
        return search(pointer, pointer ? copy_3d_size : 0, Access::unknown, operation_);
      case '1':
      case '2':
      case '4':
        operation_.operands.front().extent = call_.get(index) * static_cast<std::size_t>(letter - '0');
        return;
      case 't':
        add(Access::read);
        return search_upload(call_.hook(), pointer, call_.get(index + 1), operation_);
      case 'r':
      case 'k':
      case 'v':
        return add(Access::read);
      case 'w':
        return add(Access::unknown);
      case 'q':
        return add(Access::query);
      case 'o':
        return add(Access::overwrite);
      case 'P':
        return add(Access::pin);
      case 'x':
      case 'g':
        return add(Access::read, Role::delicate, true);
      case 'c':
        return add(Access::read, Role::convolution, true);
      case 'n':
      case 'p':
      case 'a':
        return add(Access::read, role_, true);
      case 'i': {  // No bound keeps the sign of a ReLU's input, unless the output has replaced it.
        const bool in_place = operation_.find('a')->address == call_.get(index);
        return add(Access::read, role_ == Role::interval && !in_place ? Role::delicate : role_, true);
      }
      case 'f': {
        add(Access::unknown, Role::delicate, true);
        const float* beta = weight_beta_ != nullptr ? weight_beta_ : beta_;
        operation_.operands.back().accumulates = tensor_.size > 0 && beta != nullptr && *beta != 0;
        return;
      }
      case 'y':
      case 'e':  // Beta is a float for every type that has a size here.
        return add(tensor_.size > 0 && beta_ && *beta_ == 0 ? Access::overwrite : Access::unknown,
                   Role::delicate, true);
      default:
        return;
    }
  }

  const Call& call_;
  Descriptors descriptors_;
  Operation operation_;
  Tensor tensor_;
  Role role_ = Role::delicate;
  const float* beta_ = nullptr;
  const float* weight_beta_ = nullptr;
};

}  // namespace

Tensor::Tensor(int cudnn_type, std::span<const std::int64_t> extents, std::span<const std::int64_t> steps)
    : type(cudnn_type == cudnn_float      ? DType::float32
           : cudnn_type == cudnn_half     ? DType::float16
           : cudnn_type == cudnn_bfloat16 ? DType::bfloat16
                                          : DType::bits8),
      shape(extents.begin(), extents.end()),
      strides(steps.begin(), steps.end()) {
  if (!is_float(type) || shape.size() < 2 || shape.size() != strides.size()) return;
  std::vector<std::pair<std::int64_t, std::int64_t>> axes;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != 1) axes.emplace_back(strides[axis], shape[axis]);
  }
  std::sort(axes.begin(), axes.end());
  std::int64_t count = 1;
  for (const auto& [stride, extent] : axes) {
    if (stride != count || extent < 1) return;
    count *= extent;
  }
  size = static_cast<std::size_t>(count) * size_of(type);
}

std::uint64_t Tensor::positions() const {
  return size == 0 ? 1 : size / size_of(type) / static_cast<std::uint64_t>(shape[0] * shape[1]);
}

std::string Tensor::shape_text() const {
  std::string text;
  for (const std::int64_t extent : shape) text += (text.empty() ? "" : "x") + std::to_string(extent);
  return text;
}

const char* Tensor::type_name() const {
  return type == DType::float32 ? "float32" : type == DType::float16 ? "float16" : "bfloat16";
}

const Operand* Operation::find(char letter) const {
  for (const Operand& operand : operands) {
    if (operand.letter == letter) return &operand;
  }
  return nullptr;
}

std::string to_text(const Operation& operation) {
  std::string text =
      std::string(operation.name) + (operation.kind == Kind::forward ? " forward" : " backward");
  for (const Operand& operand : operation.operands) {
    if (operand.tensor.shape.empty()) continue;
    text += std::string(", ") + operand.letter + " " + operand.tensor.shape_text();
    text += " in " + std::to_string(operand.tensor.size) + " bytes";
    if (operand.role != Role::delicate) text += " as " + std::string(name_of(operand.role));
    if (operand.access == Access::overwrite) text += " overwritten";
    if (operand.accumulates) text += " added to";
  }
  return text;
}

CUstream_st* stream_of(const Call& call) {
  const Hook& hook = call.hook();
  Address stream = 0;
  if (const char* letter = std::strchr(hook.signature, 's')) {
    stream = call.get(static_cast<std::size_t>(letter - hook.signature));
  } else if (const auto* configuration = call.get<const std::byte*>(0);
             hook.kind == Kind::launch && configuration) {
    std::memcpy(&stream, configuration + launch_stream_offset, sizeof stream);
  }
  if (stream == 0 && std::strstr(hook.symbol, "_pt") != nullptr) stream = per_thread_stream;
  return cuda::pointer_to<CUstream_st>(stream);
}

void* function_beside(const Call& call, const char* symbol) {
  Dl_info owner{};
  void* library =
      dladdr(call.real(), &owner) != 0 ? dlopen(owner.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : nullptr;
  void* function = library != nullptr ? dlsym(library, symbol) : nullptr;
  if (function == nullptr) throw std::runtime_error(std::string(symbol) + " was not found");
  return function;
}

CUstream_st* stream_of_handle(const Call& call) {
  using Get = int (*)(void*, CUstream_st**);
  CUstream_st* stream = nullptr;
  if (call.hook().library == Library::cudnn) {
    static const auto get = reinterpret_cast<Get>(function_beside(call, "cudnnGetStream"));
    if (call.get(0) != 0) get(call.get<void*>(0), &stream);
  } else {
    static const auto get = reinterpret_cast<Get>(function_beside(call, "cublasGetStream_v2"));
    if (call.get(0) != 0) get(call.get<void*>(0), &stream);
  }
  return stream;
}

const char* kernel_of(const Call& call) {
  using Get = int (*)(const char**, void*);
  // The handle may be of either kind.
  static const std::array getters{reinterpret_cast<Get>(cuda::find_in_driver("cuFuncGetName")),
                                  reinterpret_cast<Get>(cuda::find_in_driver("cuKernelGetName"))};
  for (const Get get : getters) {
    const char* name = nullptr;
    if (get(&name, call.get<void*>(is_extended(call) ? 1 : 0)) == cuda::success && name != nullptr)
      return name;
  }
  return "";
}

Operation describe(const Call& call) {
  return call.hook().kind == Kind::launch ? describe_launch(call) : Reading(call).finish();
}

}  // namespace comet::tap
