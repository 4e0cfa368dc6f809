// It goes through the stable C interface that PyTorch keeps for compiled models, which needs no interpreter.
#include "interposer/torch/memory/device_memory.hpp"

#include <dlfcn.h>
#include <unistd.h>

#include <cstdint>
#include <stdexcept>

namespace comet {
namespace {

template <class Function>
Function* find_in_torch(const std::string& name) {
  void* library = dlopen("libtorch_cpu.so", RTLD_LAZY | RTLD_NOLOAD);
  void* function = library == nullptr ? nullptr : dlsym(library, ("aoti_torch_" + name).c_str());
  if (function == nullptr) throw std::runtime_error("this PyTorch has no aoti_torch_" + name);
  return reinterpret_cast<Function*>(function);
}

}  // namespace

cuda::Allocator torch_allocator(const std::string& device_type) {
  using std::int32_t, std::int64_t;
  auto* empty =
      find_in_torch<int32_t(int64_t, const int64_t*, const int64_t*, int32_t, int32_t, int32_t, void**)>(
          "empty_strided");
  auto* get_data = find_in_torch<int32_t(void*, void**)>("get_data_ptr");
  auto* destroy = find_in_torch<int32_t(void*)>("delete_tensor_object");
  const int32_t bytes = find_in_torch<int32_t()>("dtype_uint8")();
  const int32_t type = find_in_torch<int32_t()>("device_type_" + device_type)();

  return [=](std::size_t size, int device, void* /*stream*/) {
    const auto count = static_cast<int64_t>(size);
    const int64_t stride = 1;
    void* tensor = nullptr;
    if (empty(1, &count, &stride, bytes, type, device, &tensor) != 0) {
      throw cuda::OutOfMemory("PyTorch could not allocate " + std::to_string(size) + " bytes on the GPU");
    }
    // Freeing may call CUDA, which a forked child must not.
    const std::shared_ptr<void> owner(tensor, [destroy, process = getpid()](void* each) {
      if (getpid() == process) destroy(each);
    });
    void* data = nullptr;
    if (get_data(tensor, &data) != 0 || cuda::address_of(data) % 16 != 0) {
      throw std::runtime_error("PyTorch's allocator gave memory that is not aligned to 16 bytes");
    }
    return cuda::Allocation(owner, static_cast<std::byte*>(data));
  };
}

}  // namespace comet
