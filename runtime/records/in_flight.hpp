// The order of the records whose stores wait in a device's queue, and when each has to end.
#pragma once

#include <cstddef>
#include <deque>
#include <span>

#include "runtime/records/record.hpp"

namespace comet {

/// An original and its scratch stay until the store ends, and the host runs ahead of the device. So the host
/// has to wait once they take too many bytes, or a whole forward pass would be queued with nothing released.
class InFlight {
 public:
  static constexpr std::size_t most_due = 4;
  /// Less would leave a GPU under a tenth of a millisecond of work to hide the host behind.
  static constexpr std::size_t least_cap = std::size_t{64} << 20;
  /// Bounds the searches here, and a device's events.
  static constexpr std::size_t most_stores = 64;

  /// A record is listed for as long as its state is Encoding.
  void add(Record& record) { entries_.push_back({&record}); }
  void remove(const Record& record) noexcept;

  /// Whether its store can end without waiting, or has to end even so. The newest never has to.
  [[nodiscard]] bool is_due(const Record& record) const;
  /// Writes the oldest few that are due, oldest last, and returns how many.
  std::size_t due(std::span<TensorId, most_due> out);
  /// One that has been due for long without being offered: the program holds it again. Else null.
  [[nodiscard]] Record* neglected() const;

  /// Lets the cap grow with the memory that a step's saved tensors take anyway.
  void scale_to(std::size_t stored_bytes);

 private:
  struct Entry {
    Record* record;
    std::size_t times_due = 0;
  };

  std::deque<Entry> entries_;
  std::size_t cap_ = least_cap;
};

}  // namespace comet
