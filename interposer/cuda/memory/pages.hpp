// Address ranges whose physical memory can be taken away and given back.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <thread>
#include <utility>
#include <vector>

#include "interposer/cuda/nvidia/constants.hpp"
#include "runtime/cuda/driver.hpp"
#include "runtime/host/extents.hpp"

// As LIBCOMET_DRIVER_CALLS. A physical allocation's handle is an integer of the same type as an address.
#define LIBCOMET_TAP_CALLS(X)                                                                               \
  X(cuCtxGetDevice, , (int*))                                                                               \
  X(cuCtxSynchronize, , ())                                                                                 \
  X(cuMemAddressFree, , (comet::cuda::Address, std::size_t))                                                \
  X(cuMemAddressReserve, ,                                                                                  \
    (comet::cuda::Address*, std::size_t, std::size_t, comet::cuda::Address, unsigned long long))            \
  X(cuMemCreate, ,                                                                                          \
    (comet::cuda::Address*, std::size_t, const comet::tap::nvidia::AllocationProperties*,                   \
     unsigned long long))                                                                                   \
  X(cuMemGetAllocationGranularity, , (std::size_t*, const comet::tap::nvidia::AllocationProperties*, int))  \
  X(cuMemGetInfo, _v2, (std::size_t*, std::size_t*))                                                        \
  X(cuMemMap, , (comet::cuda::Address, std::size_t, std::size_t, comet::cuda::Address, unsigned long long)) \
  X(cuMemRelease, , (comet::cuda::Address))                                                                 \
  X(cuMemSetAccess, , (comet::cuda::Address, std::size_t, const comet::tap::nvidia::Grant*, std::size_t))   \
  X(cuMemUnmap, , (comet::cuda::Address, std::size_t))

namespace comet::tap {

using cuda::Address;
using cuda::OutOfMemory;

struct Range {
  Address address = 0;
  std::size_t size = 0;  ///< As the program asked.
  Address handle = 0;
  std::size_t slot = 0;  ///< Where it was asked to lie, among the tap's addresses.
  bool mapped = false;
  bool is_drivers = false;  ///< An ordinary allocation, which is only watched.
  /// The last use on each of the program's streams. Events outlive their streams.
  std::map<std::pair<CUstream_st*, std::thread::id>, CUevent_st*> uses;
  CUevent_st* own_use = nullptr;  ///< The last on the tap's stream.
};

/// Why memory has to be given up.
enum class Shortage : std::uint8_t {
  full_device,
  above_plain,  ///< The program would take more than it does without the tap.
};

/// Serves one device's primary context. All of the tap's work runs on one stream of its own.
///
/// Not thread-safe. Failures are exceptions. Its methods are for use inside a Scope.
class Pages {
 public:
  class Scope {
   public:
    explicit Scope(const Pages& pages);
    ~Scope();
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    const Pages& pages_;
  };

  /// For this thread's context. `make_room` returns whether it has unmapped anything.
  explicit Pages(std::function<bool(Shortage)> make_room);
  /// Looks up all that it and the codec will call, so that they need not take the loader's lock.
  static void load_driver();

  [[nodiscard]] int device() const { return properties_.device; }
  [[nodiscard]] CUstream_st* stream() const { return stream_; }
  /// Outside a Scope: whether this thread's context is that one. With `or_none`, having none counts too.
  [[nodiscard]] bool is_current(bool or_none) const;
  /// Whether the stream is of that context.
  [[nodiscard]] bool owns(CUstream_st* stream) const;
  /// Whether an allocation is large enough to be worth a range, and there is room for one.
  [[nodiscard]] bool serves(std::size_t size) const;
  /// The most physical memory that has been in use at once: ranges, the pool and the arena.
  [[nodiscard]] std::size_t peak() const { return peak_; }
  /// By how much it has been above its present level since the last call.
  std::size_t take_recent_excess() { return std::exchange(recent_peak_, physical_) - physical_; }

  [[nodiscard]] std::size_t capacity() const { return capacity_; }
  /// Whether the driver would have so much, were all of the tap's memory given back.
  [[nodiscard]] bool could_spare(std::size_t size) const { return size <= spare() + physical_; }
  /// What the driver has free, and the pool.
  [[nodiscard]] std::size_t spare() const;

  /// How much more could be taken before the program would hold 2% more than it does without the tap.
  [[nodiscard]] std::size_t leeway() const;

  Range reserve(std::size_t size);
  Range watch(Address address, std::size_t size);
  void release(Range& range);
  void map(Range& range);
  /// Waits until no queued work uses it.
  void unmap(Range& range);
  /// Gives the driver some memory back, and returns whether it could.
  bool yield();
  /// Lets those of these devices that are to have any access reach a range. With no list, and outside a
  /// Scope, that is this thread's.
  void grant(const Range& range, std::span<const nvidia::Grant> grants) const;

  void note_use(Range& range, CUstream_st* stream);
  void note_own_use(Range& range);
  /// Orders the tap's stream after the program's work.
  void follow_uses(const Range& range) const;
  void follow(CUstream_st* stream);
  /// Orders one of the program's streams after the tap's work.
  void follow_own_use(const Range& range, CUstream_st* stream) const;
  /// Waits for the tap's stream, for another, and for all.
  void wait() const { wait(stream_); }
  void wait(CUstream_st* stream) const;
  void wait_for_device() const;

  /// It waits.
  void download(Address source, std::span<std::byte> target) const;

  /// Memory for stored bytes, ordered on the tap's stream. Unless it `is_needed` to give the program its
  /// values back, this throws OutOfMemory rather than pass the leeway.
  Address allocate(std::size_t size, bool is_needed = false);
  void deallocate(Address address, std::size_t size) noexcept;

 private:
  struct Driver : cuda::Driver {
    LIBCOMET_TAP_CALLS(LIBCOMET_DRIVER_MEMBER)
    LIBCOMET_DRIVER_MEMBER(cuMemAllocAsync, , (Address*, std::size_t, CUstream_st*))
    LIBCOMET_DRIVER_MEMBER(cuMemFreeAsync, , (Address, CUstream_st*))
  };

  [[nodiscard]] std::size_t rounded(std::size_t size) const;
  Address take_handle(std::size_t size);
  bool empty_pool();
  bool make_leeway(std::size_t size);
  [[nodiscard]] std::size_t ceiling() const;
  void keep_reserve();
  void record(CUevent_st*& event, CUstream_st* stream);
  void count(std::size_t bytes);

  Driver driver_;
  std::function<bool(Shortage)> make_room_;
  CUctx_st* context_ = nullptr;
  CUstream_st* stream_ = nullptr;
  CUevent_st* following_ = nullptr;
  nvidia::AllocationProperties properties_;
  std::size_t granule_ = 0, capacity_ = 0, reserved_ = 0, physical_ = 0, peak_ = 0, recent_peak_ = 0;
  std::size_t plain_ = 0, plain_peak_ = 0;  ///< What the driver would have given the ranges.
  Extents slots_;
  bool only_watches_ = false;
  bool arena_shrank_ = false, ran_out_ = false;
  std::vector<std::pair<std::size_t, Address>> pool_;  ///< Sizes and handles, oldest first.
  std::vector<CUevent_st*> spare_events_;
};

}  // namespace comet::tap
