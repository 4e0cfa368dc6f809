#include "runtime/host/arena.hpp"

#include <sys/mman.h>

#include <new>

namespace comet {

Block::Block(PagePool* pool, std::size_t size) {
  size = round_up(size, page_size);
  if (size == 0) return;
  void* start = pool != nullptr ? pool->allocate(size, PagePool::Zone::stored) : nullptr;
  if (start != nullptr) {
    pool_ = pool;
  } else {
    start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) throw std::bad_alloc();
    madvise(start, size, MADV_NOHUGEPAGE);
  }
  bytes_ = {static_cast<std::byte*>(start), size};
}

Block::~Block() {
  if (pool_ != nullptr) {
    pool_->release(bytes_.data());
  } else if (!bytes_.empty()) {
    munmap(bytes_.data(), bytes_.size());
  }
}

}  // namespace comet
