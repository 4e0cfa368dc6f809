#include "runtime/host/page_pool.hpp"

#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <new>
#include <utility>

namespace comet {
namespace {

constexpr int anonymous = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

// A moved granule is a mapping of its own, and Linux allows a process 65,530. Past this index, in either
// zone, granules are not moved.
constexpr std::size_t movable_granules = 8192;

bool make_writable(std::byte* start, std::size_t size) {
  if (mmap(start, size, PROT_READ | PROT_WRITE, anonymous | MAP_FIXED, -1, 0) == MAP_FAILED) return false;
  madvise(start, size, MADV_HUGEPAGE);
  return true;
}

}  // namespace

PagePool::PagePool(std::size_t capacity, std::size_t warm_limit)
    : warm_limit_(std::min(warm_limit, capacity) / granule),
      zones_{Range{Extents(round_up(capacity, granule))}, Range{Extents(round_up(capacity, granule))}} {
  if (capacity == 0) return;
  warm_.reserve(warm_limit_);
  capacity = round_up(capacity, granule);
  void* start = mmap(nullptr, zone_count * capacity + granule, PROT_NONE, anonymous, -1, 0);
  if (start == MAP_FAILED) return;
  reservation_ = static_cast<std::byte*>(start);
  const auto at = reinterpret_cast<std::uintptr_t>(start);
  base_ = reservation_ + (round_up(at, granule) - at);
  capacity_ = capacity;
}

PagePool::~PagePool() {
  if (reservation_ != nullptr) munmap(reservation_, zone_count * capacity_ + granule);
}

std::size_t PagePool::default_capacity() {
  rlimit limit{};
  if (getrlimit(RLIMIT_AS, &limit) != 0 || limit.rlim_cur != RLIM_INFINITY) return 0;
  return static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES)) * static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
}

std::byte* PagePool::address(Position position) const {
  return base_ + position.zone * capacity_ + position.index * granule;
}

bool PagePool::grow(std::size_t zone, std::size_t granules) noexcept {
  auto& known = zones_[zone].granules;
  const std::size_t before = known.size();
  if (granules <= before) return true;
  try {
    known.resize(granules);
  } catch (const std::bad_alloc&) {
    return false;
  }
  if (make_writable(address({zone, before}), (granules - before) * granule)) return true;
  known.resize(before);
  return false;
}

void* PagePool::allocate(std::size_t size, Zone zone) noexcept {
  if (size == 0 || size > capacity_) return nullptr;
  const std::lock_guard lock(mutex_);
  const auto which = static_cast<std::size_t>(zone);
  Range& range = zones_[which];
  std::optional<Extent> extent;
  try {
    extent = range.extents.take(round_up(size, page_size));
  } catch (const std::bad_alloc&) {
    return nullptr;
  }
  if (!extent) return nullptr;
  const std::size_t first = extent->offset / granule;
  const std::size_t end = round_up(extent->offset + extent->size, granule) / granule;
  if (!grow(which, end)) {
    range.extents.give_back(extent->offset);
    return nullptr;
  }
  std::erase_if(warm_, [&](Position at) { return at.zone == which && at.index >= first && at.index < end; });
  fresh_count_ = 0;
  for (std::size_t index = first; index < end; ++index) {
    Granule& state = range.granules[index];
    if (!state.resident) {
      if (warm_.empty() && fresh_count_++ == 0) first_fresh_ = {which, index};
      warm_up({which, index});
    }
    if (state.users == 0) most_used_ = std::max(most_used_, ++used_);
    state = {state.users + 1, true};
  }
  buffers_ += extent->size;
  most_before_newest_ = std::exchange(most_buffers_, std::max(most_buffers_, buffers_));
  return newest_ = address({which, 0}) + extent->offset;
}

void PagePool::warm_up(Position cold) noexcept {
  if (warm_.empty()) return;
  const Position donor = warm_.back();
  warm_.pop_back();
  if (can_move_ && std::max(donor.index, cold.index) < movable_granules) {
    // MREMAP_DONTUNMAP (Linux 5.7) leaves no hole in which another thread's mapping could land.
    if (mremap(address(donor), granule, granule, MREMAP_MAYMOVE | MREMAP_FIXED | MREMAP_DONTUNMAP,
               address(cold)) != MAP_FAILED) {
      zones_[donor.zone].granules[donor.index].resident = false;
      return;
    }
    can_move_ = false;
    make_writable(address(cold), granule);  // A failed move may have unmapped its target.
  }
  discard(donor);
}

void PagePool::discard(Position warm) noexcept {
  madvise(address(warm), granule, MADV_DONTNEED);
  zones_[warm.zone].granules[warm.index].resident = false;
}

std::size_t PagePool::take_untouched() noexcept {
  const std::size_t count = std::exchange(fresh_count_, 0);
  unsigned char state = 0;
  return count > 0 && mincore(address(first_fresh_), page_size, &state) == 0 && (state & 1) == 0 ? count : 0;
}

void PagePool::release(void* pointer) noexcept {
  const std::lock_guard lock(mutex_);
  // In `a = empty(); a = empty();`, as in PyTorch's batch norm, the first buffer takes the warm granules and
  // never uses them. They must go before the second is written, or the peak would hold both.
  if (pointer == newest_) fresh_count_ = 0;
  std::size_t surplus = take_untouched();
  const auto at = static_cast<std::size_t>(static_cast<std::byte*>(pointer) - base_);
  const std::size_t which = at / capacity_;
  const Extent extent = zones_[which].extents.give_back(at % capacity_);
  buffers_ -= extent.size;
  if (surplus > 0) most_buffers_ = std::max(most_before_newest_, buffers_);
  for (std::size_t index = extent.offset / granule; index * granule < extent.offset + extent.size; ++index) {
    if (--zones_[which].granules[index].users > 0) continue;
    --used_;
    if (surplus == 0 && warm_.size() < warm_limit_) {
      warm_.push_back({which, index});
    } else {
      discard({which, index});
      surplus -= surplus > 0 ? 1 : 0;
    }
  }
}

void PagePool::discard_warm(std::size_t kept_bytes) noexcept {
  const std::lock_guard lock(mutex_);
  for (; warm_.size() > kept_bytes / granule; warm_.pop_back()) discard(warm_.back());
}

PagePool::Use PagePool::take_use() {
  const std::lock_guard lock(mutex_);
  return {used_ * granule, warm_.size() * granule, std::exchange(most_used_, used_) * granule};
}

PagePool::Load PagePool::take_load() {
  const std::lock_guard lock(mutex_);
  most_before_newest_ = buffers_;
  return {buffers_, std::exchange(most_buffers_, buffers_), used_ * granule - buffers_,
          warm_.size() * granule};
}

std::size_t PagePool::warm_bytes() {
  const std::lock_guard lock(mutex_);
  return warm_.size() * granule;
}

}  // namespace comet
