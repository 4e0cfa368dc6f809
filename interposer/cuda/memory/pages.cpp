#include "interposer/cuda/memory/pages.hpp"

#include <algorithm>

#include "runtime/declined.hpp"

namespace comet::tap {
namespace {

// So rounding up wastes a fifth at most.
constexpr std::size_t least_granules = 4;
// A layer frees about as many buffers as it takes, and pooled memory counts as used.
constexpr std::size_t most_pooled = 2;
// A program that allocates until it fails must get its failure.
constexpr std::size_t most_overcommit = 8;
// The driver needs memory of its own to load kernels and to launch them, and no hook can make room for that.
constexpr std::size_t largest_reserve = std::size_t{512} << 20;
constexpr std::size_t reserves_in_capacity = 32;
// Stored bytes, scratch and the pool may take the program above its plain memory by this small a part of its
// peak.
constexpr std::size_t leeway_divisor = 50;
// The driver's own addresses can be so low that a pair of small integers among a kernel's parameters looks
// like one. So ranges are asked to lie where the upper half of an address is neither a likely size nor a
// likely float.
constexpr Address first_address = 0x6C0D'0000'0000;
constexpr std::size_t address_space = std::size_t{1} << 42;
// cuFuncGetParamInfo came with this one.
constexpr int oldest_driver = 12040;

struct NoLeeway : OutOfMemory, Declined {
  NoLeeway() : OutOfMemory("it would take more memory than the program does without libcomet") {}
};

}  // namespace

Pages::Scope::Scope(const Pages& pages) : pages_(pages) {
  pages.driver_.check(pages.driver_.cuCtxPushCurrent(pages.context_), "entering the context");
}

Pages::Scope::~Scope() {
  CUctx_st* left = nullptr;
  pages_.driver_.cuCtxPopCurrent(&left);
}

void Pages::load_driver() {
  static_cast<void>(Driver{});
  cuda::find_in_driver("cuEventElapsedTime");  // For runtime/cuda/timings.hpp.
}

Pages::Pages(std::function<bool(Shortage)> make_room)
    : make_room_(std::move(make_room)), slots_(address_space) {
  int version = 0;
  driver_.check(driver_.cuDriverGetVersion(&version), "asking the driver's version");
  if (version < oldest_driver) throw cuda::DriverError("the driver is older than CUDA 12.4");
  unsigned flags = 0;
  int active = 0;
  driver_.check(driver_.cuCtxGetDevice(&properties_.device), "finding the device");
  driver_.check(driver_.cuDevicePrimaryCtxGetState(device(), &flags, &active), "finding the context");
  if (active != 0)
    driver_.check(driver_.cuDevicePrimaryCtxRetain(&context_, device()), "joining the context");
  if (!is_current(false)) throw cuda::DriverError("the program does not use the device's primary context");
  std::size_t unused = 0;
  driver_.check(driver_.cuMemGetAllocationGranularity(&granule_, &properties_, 0), "asking the page size");
  driver_.check(driver_.cuMemGetInfo(&unused, &capacity_), "asking the device's size");
  driver_.check(driver_.cuStreamCreate(&stream_, cuda::non_blocking_stream), "creating a stream");
}

bool Pages::is_current(bool or_none) const {
  CUctx_st* current = nullptr;
  return driver_.cuCtxGetCurrent(&current) == cuda::success &&
         (current == nullptr ? or_none : current == context_);
}

bool Pages::owns(CUstream_st* stream) const {
  CUctx_st* context = nullptr;
  return driver_.cuStreamGetCtx(stream, &context) == cuda::success && context == context_;
}

std::size_t Pages::rounded(std::size_t size) const { return (size + granule_ - 1) / granule_ * granule_; }

bool Pages::serves(std::size_t size) const {
  return size >= least_granules * granule_ && size <= capacity_ &&
         (reserved_ + size) / most_overcommit <= capacity_;
}

std::size_t Pages::spare() const {
  std::size_t unused = 0;
  std::size_t total = 0;
  driver_.check(driver_.cuMemGetInfo(&unused, &total), "asking the device's size");
  for (const auto& [size, handle] : pool_) unused += size;
  return unused;
}

// Where ranges are only watched, nothing could make way for the codec's scratch. A program that frees its
// buffers after each step has room as the next one begins.
std::size_t Pages::ceiling() const {
  return only_watches_ ? SIZE_MAX : std::max(plain_ + plain_peak_ / leeway_divisor, plain_peak_ / 2);
}

std::size_t Pages::leeway() const {
  std::size_t needed = physical_;
  for (const auto& [size, handle] : pool_) needed -= size;
  return ceiling() - std::min(ceiling(), needed);
}

bool Pages::make_leeway(std::size_t size) {
  while (leeway() < size) {
    if (!make_room_(Shortage::above_plain)) return false;
  }
  if (physical_ + size > ceiling()) empty_pool();
  return true;
}

// The spare granule keeps a pointer to one range's end from being taken for the next one's start.
Range Pages::reserve(std::size_t size) {
  const auto slot = slots_.take(rounded(size) + granule_);
  if (!slot) throw OutOfMemory();
  Range range{.size = size, .slot = slot->offset};
  int status = driver_.cuMemAddressReserve(&range.address, slot->size, 0, first_address + slot->offset, 0);
  // The address is only a hint, and yet some drivers refuse one.
  if (status != cuda::success) status = driver_.cuMemAddressReserve(&range.address, slot->size, 0, 0, 0);
  if (status != cuda::success) slots_.give_back(slot->offset);
  driver_.check(status, "reserving addresses");
  reserved_ += size;
  plain_peak_ = std::max(plain_peak_, plain_ += rounded(size));
  return range;
}

Range Pages::watch(Address address, std::size_t size) {
  only_watches_ = true;
  count(size);
  return {.address = address, .size = size, .mapped = true, .is_drivers = true};
}

void Pages::release(Range& range) {
  if (range.mapped && !range.is_drivers) unmap(range);
  for (const auto& [stream, event] : std::exchange(range.uses, {})) spare_events_.push_back(event);
  if (range.own_use != nullptr) spare_events_.push_back(std::exchange(range.own_use, nullptr));
  if (range.is_drivers) {
    physical_ -= range.size;
    range.mapped = false;
    return;
  }
  reserved_ -= range.size;
  plain_ -= rounded(range.size);
  slots_.give_back(range.slot);
  if (physical_ > ceiling()) empty_pool();
  driver_.check(driver_.cuMemAddressFree(range.address, rounded(range.size) + granule_), "freeing addresses");
}

void Pages::count(std::size_t bytes) {
  recent_peak_ = std::max(recent_peak_, physical_ += bytes);
  peak_ = std::max(peak_, physical_);
}

bool Pages::empty_pool() {
  for (const auto& [size, handle] : pool_) {
    driver_.cuMemRelease(handle);
    physical_ -= size;
  }
  return !std::exchange(pool_, {}).empty();
}

void Pages::keep_reserve() {
  const std::size_t reserve = std::min(largest_reserve, capacity_ / reserves_in_capacity);
  while (ran_out_ && spare() < reserve && yield()) {
  }
}

bool Pages::yield() {
  ran_out_ = true;
  if (empty_pool()) return true;
  // The driver takes back what the arena has freed when its stream is waited for.
  if (std::exchange(arena_shrank_, false)) return wait(), true;
  if (!make_room_(Shortage::full_device)) return false;
  empty_pool();
  return true;
}

Address Pages::take_handle(std::size_t size) {
  const auto pooled =
      std::find_if(pool_.begin(), pool_.end(), [&](const auto& each) { return each.first == size; });
  Address handle = 0;
  if (pooled != pool_.end()) {
    handle = pooled->second;
    pool_.erase(pooled);
    return handle;
  }
  make_leeway(size);  // The program has its pages even if that fails.
  empty_pool();       // So the pool never adds to a peak that a mapping sets.
  int status = 0;
  while ((status = driver_.cuMemCreate(&handle, size, &properties_, 0)) == cuda::out_of_memory) {
    if (!yield()) throw OutOfMemory();
  }
  driver_.check(status, "creating physical memory");
  count(size);
  keep_reserve();
  return handle;
}

void Pages::map(Range& range) {
  const std::size_t size = rounded(range.size);
  const nvidia::Grant grant{.device = device()};
  range.handle = take_handle(size);
  int status = driver_.cuMemMap(range.address, size, 0, range.handle, 0);
  if (status == cuda::success) {
    status = driver_.cuMemSetAccess(range.address, size, &grant, 1);
    if (status != cuda::success) driver_.cuMemUnmap(range.address, size);
  }
  if (status != cuda::success) pool_.emplace_back(size, range.handle);
  driver_.check(status, "mapping memory");
  range.mapped = true;
}

void Pages::unmap(Range& range) {
  for (const auto& [stream, event] : range.uses)
    driver_.check(driver_.cuEventSynchronize(event), "waiting for a buffer");
  if (range.own_use != nullptr)
    driver_.check(driver_.cuEventSynchronize(range.own_use), "waiting for a buffer");
  driver_.check(driver_.cuMemUnmap(range.address, rounded(range.size)), "unmapping memory");
  range.mapped = false;
  if (pool_.size() >= most_pooled) {
    driver_.cuMemRelease(pool_.front().second);
    physical_ -= pool_.front().first;
    pool_.erase(pool_.begin());
  }
  pool_.emplace_back(rounded(range.size), range.handle);
}

void Pages::grant(const Range& range, std::span<const nvidia::Grant> grants) const {
  if (range.is_drivers) return;
  const auto grant_to = [&](int peer) {
    const nvidia::Grant grant{.device = peer};
    driver_.check(driver_.cuMemSetAccess(range.address, rounded(range.size), &grant, 1),
                  "granting access to a peer");
  };
  // A grant may be for another pool than the one that the range stands in for, so it never takes access away.
  for (const nvidia::Grant& each : grants) {
    if (each.location == nvidia::on_device && each.flags != 0) grant_to(each.device);
  }
  if (!grants.empty()) return;
  int caller = 0;
  driver_.check(driver_.cuCtxGetDevice(&caller), "finding the peer");
  grant_to(caller);
}

void Pages::record(CUevent_st*& event, CUstream_st* stream) {
  if (event == nullptr && !spare_events_.empty()) {
    event = spare_events_.back();
    spare_events_.pop_back();
  }
  if (event == nullptr)
    driver_.check(driver_.cuEventCreate(&event, cuda::event_without_timing), "creating an event");
  driver_.check(driver_.cuEventRecord(event, stream), "recording an event");
}

void Pages::note_use(Range& range, CUstream_st* stream) {
  const bool per_thread = cuda::address_of(stream) == nvidia::per_thread_stream;
  const std::pair key(stream, per_thread ? std::this_thread::get_id() : std::thread::id());
  const auto known = range.uses.find(key);
  CUevent_st* event = known != range.uses.end() ? known->second : nullptr;
  record(event, stream);
  range.uses[key] = event;
}

void Pages::note_own_use(Range& range) { record(range.own_use, stream_); }

void Pages::follow_uses(const Range& range) const {
  for (const auto& [stream, event] : range.uses)
    driver_.check(driver_.cuStreamWaitEvent(stream_, event, 0), "ordering streams");
}

void Pages::follow(CUstream_st* stream) {
  record(following_, stream);
  driver_.check(driver_.cuStreamWaitEvent(stream_, following_, 0), "ordering streams");
}

void Pages::follow_own_use(const Range& range, CUstream_st* stream) const {
  if (range.own_use != nullptr)
    driver_.check(driver_.cuStreamWaitEvent(stream, range.own_use, 0), "ordering streams");
}

void Pages::wait(CUstream_st* stream) const {
  driver_.check(driver_.cuStreamSynchronize(stream), "waiting for a stream");
}

void Pages::wait_for_device() const { driver_.check(driver_.cuCtxSynchronize(), "waiting for the device"); }

void Pages::download(Address source, std::span<std::byte> target) const {
  driver_.check(driver_.cuMemcpyDtoHAsync(target.data(), source, target.size(), stream_),
                "copying to the host");
  wait();
}

Address Pages::allocate(std::size_t size, bool is_needed) {
  if (!make_leeway(size) && !is_needed) throw NoLeeway();
  Address address = 0;
  int status = 0;
  while ((status = driver_.cuMemAllocAsync(&address, size, stream_)) == cuda::out_of_memory) {
    if (!yield()) throw OutOfMemory();
  }
  driver_.check(status, "allocating for stored bytes");
  count(size);
  return address;
}

void Pages::deallocate(Address address, std::size_t size) noexcept {
  driver_.cuMemFreeAsync(address, stream_);
  physical_ -= size;
  arena_shrank_ = true;
}

}  // namespace comet::tap
