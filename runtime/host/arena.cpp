#include "runtime/host/arena.hpp"

#include <sys/mman.h>

#include <new>

namespace comet {
namespace {

// The heap's alignment, and the most that it adds to a block of a multiple of that size.
constexpr std::size_t heap_unit = 16;

bool is_on_heap(std::size_t size) { return size > 0 && size <= page_size - heap_unit; }

}  // namespace

Block::Block(PagePool* pool, std::size_t size) {
  if (size == 0) return;
  if (is_on_heap(size)) {
    size = round_up(size, heap_unit);
    bytes_ = {static_cast<std::byte*>(::operator new(size)), size};
    return;
  }
  size = round_up(size, page_size);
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
  } else if (is_on_heap(bytes_.size())) {
    ::operator delete(bytes_.data());
  } else if (!bytes_.empty()) {
    munmap(bytes_.data(), bytes_.size());
  }
}

Part allocate_part(PagePool* pool, std::size_t size) {
  const auto block = std::make_shared<Block>(pool, size);
  return {{block, block->bytes().data()}, block->bytes().size()};
}

std::size_t footprint_of(const Part& part) { return part.size + (is_on_heap(part.size) ? heap_unit : 0); }

}  // namespace comet
