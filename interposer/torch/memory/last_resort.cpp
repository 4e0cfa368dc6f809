#include "interposer/torch/memory/last_resort.hpp"

#include <atomic>

#include "interposer/torch/memory/imports.hpp"
#include "runtime/cuda/driver.hpp"

namespace comet {
namespace {

using Malloc = int (*)(void**, std::size_t);

std::atomic<Core*> serving_core{nullptr};

/// It has a page to itself: see `Imports::redirect`.
struct alignas(page_size) Fallback {
  std::atomic<Malloc> allocate;
} fallback;

int allocate_or_give_back(void** memory, std::size_t size) {
  const int status = fallback.allocate.load()(memory, size);
  if (status == cuda::out_of_memory) serving_core.load()->give_back();  // The runtime's code is the driver's.
  return status;
}

}  // namespace

bool give_back_when_full(Core& core) {
  if (serving_core.exchange(&core) != nullptr) return true;
  const auto imports = Imports::of("/libc10_cuda.so");
  return imports && imports->redirect<Malloc>("cudaMalloc", &allocate_or_give_back, fallback.allocate);
}

}  // namespace comet
