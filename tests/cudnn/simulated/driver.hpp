// How the simulated libraries reach the driver: by the routes that NVIDIA's take, never by linking.
#pragma once

#include <cuda.h>
#include <dlfcn.h>

namespace comet::simulated {

inline void* driver_symbol(const char* symbol) { return dlsym(dlopen("libcuda.so.1", RTLD_NOW), symbol); }

inline void* unhooked_launcher() {
  return reinterpret_cast<void* (*)()>(driver_symbol("comet_unhooked_launcher"))();
}

inline void* proc_address(const char* name) {
  void* function = nullptr;
  reinterpret_cast<decltype(&cuGetProcAddress)>(driver_symbol("cuGetProcAddress_v2"))(
      name, &function, CUDA_VERSION, 0, nullptr);
  return function;
}

#define DRIVER(name)                                                                                    \
  [] {                                                                                                  \
    static const auto found = reinterpret_cast<decltype(&name)>(comet::simulated::proc_address(#name)); \
    return found;                                                                                       \
  }()

/// As the runtime does at a thread's first call.
inline void enter_context() {
  thread_local CUcontext context = nullptr;
  if (context != nullptr) return;
  DRIVER(cuInit)(0);
  DRIVER(cuDevicePrimaryCtxRetain)(&context, 0);
  DRIVER(cuCtxPushCurrent)(context);
}

}  // namespace comet::simulated
