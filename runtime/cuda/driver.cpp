#include "runtime/cuda/driver.hpp"

#include <dlfcn.h>

#include <string>

#include "runtime/cuda/symbol_cache.hpp"

namespace comet::cuda {

void* find_in_driver(const char* symbol) {
  static SymbolCache& cache = *new SymbolCache;
  return cache.find(nullptr, symbol, [&] {
    // Never closed: the driver outlives everything that uses it.
    void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (library == nullptr) throw DriverError(std::string("there is no CUDA driver: ") + dlerror());
    void* function = dlsym(library, symbol);
    if (function == nullptr) throw DriverError(std::string("the CUDA driver is too old: it lacks ") + symbol);
    return function;
  });
}

void Driver::check(int status, const char* doing) const {
  if (status == success) return;
  const char* name = nullptr;
  const bool known = cuGetErrorName(status, &name) == success && name != nullptr;
  const std::string message =
      std::string(doing) + " failed with " + (known ? name : "status " + std::to_string(status));
  if (status == out_of_memory) throw OutOfMemory(message);
  throw DriverError(message, status);
}

}  // namespace comet::cuda
