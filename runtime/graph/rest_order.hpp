// How long each buffer rests between two uses. It needs to know nothing of what a use does, so it serves
// buffers that a program's own kernels touch, and gradients. Such a buffer can only wait exactly as it is.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>

#include "runtime/graph/layer_position.hpp"
#include "runtime/graph/prefetches.hpp"

namespace comet {

/// From one use of a buffer until the next. The tap keeps it with the buffer, and only RestOrder changes it.
struct Rest {
  BufferId buffer = 0;
  Site key = 0;  ///< Names the rest from step to step.
  std::uint64_t since = 0;
  std::optional<Site> prefetch_after;
};

/// Not thread-safe. Time counts the uses of all threads.
class RestOrder {
 public:
  /// Before a use ends any rest.
  void tick() { ++now_; }
  /// The latest use needs the buffer again: for its values, unless it overwrites them.
  void end(Rest& rest, const LayerPosition& position, bool needs_values);
  /// The buffer is gone.
  void cancel(Rest& rest) { prefetches_.cancel(rest.buffer, rest.prefetch_after); }
  /// The buffer is the latest use's of this index.
  [[nodiscard]] Rest begin(BufferId buffer, std::size_t index, const LayerPosition& position) const;

  /// Whether it was worth the buffer's memory both of the last two times.
  [[nodiscard]] bool is_long(const Rest& rest) const;
  /// Whether so many uses have passed by the buffer that its memory can be taken.
  [[nodiscard]] bool has_settled(const Rest& rest) const;

  /// Of a long one: whether to try if its values shrink, as zeros do.
  bool may_shrink(const Rest& rest);
  void note_shrinking(const Rest& rest, bool has_shrunk) { histories_.at(rest.key).has_shrunk = has_shrunk; }
  /// Of a long one: has `next_prefetch` name it one use before it ends, if its values will be needed.
  void schedule_prefetch(Rest& rest);
  std::optional<BufferId> next_prefetch(const LayerPosition& position) {
    return prefetches_.take(position.current_use());
  }

 private:
  struct History {
    unsigned long_in_a_row = 0;
    std::optional<Site> before_need;  ///< Absent if the next use overwrote the buffer.
    bool has_shrunk = true;
    unsigned tries_skipped = 0;
  };

  std::map<Site, History> histories_;
  Prefetches prefetches_;
  std::uint64_t now_ = 0;
};

}  // namespace comet
