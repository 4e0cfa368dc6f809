#include "interposer/torch/memory/allocator.hpp"

#include <dlfcn.h>

#include <atomic>
#include <cstdlib>

#include "interposer/torch/memory/imports.hpp"

namespace comet {
namespace {

std::atomic<PagePool*> torch_pool{nullptr};

using Memalign = int (*)(void**, std::size_t, std::size_t) noexcept;
using Free = void (*)(void*) noexcept;

/// Where calls go that the pool does not serve. Other tools take these for libc10.so's own slots. They have a
/// page to themselves, since such a tool may leave it read-only.
struct alignas(page_size) Fallbacks {
  std::atomic<Memalign> memalign;
  std::atomic<Free> free;
} fallbacks;

Memalign plain_memalign = nullptr;
bool is_redirected = false;

int pooled_memalign(void** result, std::size_t alignment, std::size_t size) noexcept {
  const auto memalign = fallbacks.memalign.load();
  // While a profiler watches, it is to see every tensor.
  if (size >= smallest_pooled && alignment <= page_size && memalign == plain_memalign) {
    *result = torch_pool.load()->allocate(size, PagePool::Zone::working);
    if (*result != nullptr) return 0;
  }
  return memalign(result, alignment, size);
}

void pooled_free(void* pointer) noexcept {
  PagePool* pool = torch_pool.load();
  if (pool->owns(pointer)) {
    pool->release(pointer);
  } else {
    fallbacks.free.load()(pointer);
  }
}

}  // namespace

bool serve_torch_from(PagePool& pool) {
  const auto c10 = Imports::of("/libc10.so");
  if (!c10) return false;
  torch_pool = &pool;
  plain_memalign = reinterpret_cast<Memalign>(dlsym(RTLD_DEFAULT, "posix_memalign"));
  // `free` first: no pooled buffer may exist before every way of freeing one is ours.
  is_redirected = c10->redirect("free", &pooled_free, fallbacks.free) &&
                  c10->redirect("posix_memalign", &pooled_memalign, fallbacks.memalign);
  return is_redirected;
}

bool is_torch_served() {
  return is_redirected && torch_pool.load()->has_addresses() && fallbacks.memalign == plain_memalign;
}

}  // namespace comet
