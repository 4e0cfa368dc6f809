// The one lock over the tap's state. The GIL is not enough, as PyTorch's operators give that up.
#pragma once

#include <cstddef>
#include <mutex>
#include <thread>
#include <utility>

#include "interposer/torch/python/object.hpp"

namespace comet::pytorch {

/// Recursive. It needs the GIL, and is taken before the core's lock.
///
/// It is never held while the host waits for a device: the work that is waited for may depend on another
/// thread, and that thread on this lock.
class TapLock {
 public:
  void lock() {
    if (!is_held()) {
      if (!mutex_.try_lock()) {
        const python::WithoutGil waiting;
        mutex_.lock();
      }
      owner_ = std::this_thread::get_id();
    }
    ++depth_;
  }

  void unlock() {
    if (--depth_ > 0) return;
    owner_ = {};
    mutex_.unlock();
  }

  /// By this thread.
  [[nodiscard]] bool is_held() const { return owner_ == std::this_thread::get_id(); }

  /// Lets go, however often this thread has taken it. Any storage may have changed afterwards.
  class Released {
   public:
    explicit Released(TapLock& lock)
        : lock_(lock), depth_(lock.is_held() ? std::exchange(lock.depth_, 1) : 0) {
      if (depth_ > 0) lock_.unlock();
    }
    ~Released() {
      if (depth_ == 0) return;
      lock_.lock();
      lock_.depth_ = depth_;
    }
    Released(const Released&) = delete;
    Released& operator=(const Released&) = delete;

   private:
    TapLock& lock_;
    std::size_t depth_;
  };

 private:
  std::mutex mutex_;
  std::thread::id owner_;
  std::size_t depth_ = 0;
};

}  // namespace comet::pytorch
