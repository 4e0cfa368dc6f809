// The host memory that stored tensors live in.
#pragma once

#include <cstddef>
#include <span>
#include <utility>

#include "runtime/host/page_pool.hpp"
#include "runtime/tiers/tier.hpp"

namespace comet {

/// Whole pages, from the pool or else straight from the kernel; less than a page comes from the heap.
/// It is given back on destruction.
class Block {
 public:
  Block() = default;
  /// With no pool, only the pages that are touched become resident. Throws std::bad_alloc.
  Block(PagePool* pool, std::size_t size);
  ~Block();
  Block(Block&& other) noexcept { swap(other); }
  Block& operator=(Block&& other) noexcept {
    swap(other);
    return *this;
  }
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;

  [[nodiscard]] std::span<std::byte> bytes() const { return bytes_; }

 private:
  void swap(Block& other) noexcept {
    std::swap(pool_, other.pool_);
    std::swap(bytes_, other.bytes_);
  }

  PagePool* pool_ = nullptr;
  std::span<std::byte> bytes_;
};

/// A new Block, which lives as long as the part's memory is held.
Part allocate_part(PagePool* pool, std::size_t size);
/// With what its allocator adds.
std::size_t footprint_of(const Part& part);

}  // namespace comet
