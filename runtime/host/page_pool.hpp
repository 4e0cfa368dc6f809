// Large host buffers that are reused while warm, and otherwise go back to the kernel.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <optional>
#include <vector>

#include "runtime/host/extents.hpp"

namespace comet {

inline constexpr std::size_t page_size = 4096;

constexpr std::size_t round_up(std::size_t size, std::size_t unit) { return (size + unit - 1) / unit * unit; }

/// Memory is tracked in granules the size of a huge page. A granule that nothing uses stays resident, up to
/// a limit, and is moved under the next buffer that needs one. New memory is touched only when no warm
/// granule is left, so the pool never raises the peak, however fragmented its addresses are.
class PagePool {
 public:
  static constexpr std::size_t granule = std::size_t{2} << 20;

  /// Long-lived small blocks would pin the granules between short-lived large ones, so they are kept apart.
  enum class Zone : std::uint8_t { working, stored };

  /// Reserves `capacity` bytes of addresses a zone. If it cannot, every allocation is refused.
  PagePool(std::size_t capacity, std::size_t warm_limit);
  ~PagePool();
  PagePool(const PagePool&) = delete;
  PagePool& operator=(const PagePool&) = delete;

  /// What suits this machine: 0 where addresses are rationed, since the host program may need them.
  static std::size_t default_capacity();

  [[nodiscard]] bool has_addresses() const { return capacity_ > 0; }
  /// Page-aligned, or null.
  void* allocate(std::size_t size, Zone zone) noexcept;
  void release(void* pointer) noexcept;
  [[nodiscard]] bool owns(const void* pointer) const noexcept {
    return reinterpret_cast<std::uintptr_t>(pointer) - reinterpret_cast<std::uintptr_t>(base_) <
           zone_count * capacity_;
  }
  [[nodiscard]] std::size_t warm_bytes();
  /// Keeps at most so many bytes warm. New memory outside the pool comes on top of those.
  void discard_warm(std::size_t kept_bytes = 0) noexcept;

  /// In bytes of whole granules.
  struct Use {
    std::size_t now = 0, warm = 0;
    std::size_t most = 0;  ///< Since the last call.
  };
  Use take_use();

  /// For the report, which has a mark of its own.
  struct Load {
    std::size_t buffers = 0;       ///< The bytes of those that are alive.
    std::size_t most_buffers = 0;  ///< Since the last call, without any that was never touched.
    std::size_t padding = 0;       ///< What else the granules in use hold.
    std::size_t warm = 0;
  };
  Load take_load();

  /// To be held across fork().
  std::mutex& mutex() { return mutex_; }

 private:
  static constexpr std::size_t zone_count = 2;
  struct Granule {
    std::uint32_t users = 0;
    bool resident = false;
  };
  struct Range {
    Extents extents;
    std::vector<Granule> granules;  ///< Those that are mapped for writing.
  };
  struct Position {
    std::size_t zone = 0;
    std::size_t index = 0;
  };

  [[nodiscard]] std::byte* address(Position position) const;
  bool grow(std::size_t zone, std::size_t granules) noexcept;
  void warm_up(Position cold) noexcept;
  void discard(Position warm) noexcept;
  /// How many granules the last allocation is yet to fault in. Each allocation is asked about once.
  std::size_t take_untouched() noexcept;

  std::mutex mutex_;
  std::byte* reservation_ = nullptr;
  std::byte* base_ = nullptr;
  std::size_t capacity_ = 0;
  std::size_t warm_limit_;  ///< In granules.
  std::array<Range, zone_count> zones_;
  std::vector<Position> warm_;
  void* newest_ = nullptr;
  Position first_fresh_;  ///< Of the granules that the last allocation got with no warm one left.
  std::size_t fresh_count_ = 0;
  std::size_t used_ = 0, most_used_ = 0;                                 ///< In granules.
  std::size_t buffers_ = 0, most_buffers_ = 0, most_before_newest_ = 0;  ///< In bytes.
  bool can_move_ = true;
};

}  // namespace comet
