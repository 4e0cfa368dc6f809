// How much a forward pass will have saved by its end.
#pragma once

#include <cstdint>
#include <vector>

#include "policy/limit/holdings.hpp"

namespace comet {

/// It expects the last pass again, scaled by what this one has saved so far. So it follows the length of a
/// sequence from the first few tensors on.
class Forecast {
 public:
  /// After each new tensor of a forward pass.
  void note_saved(const Holdings& holdings);
  void begin_backward(const Holdings& holdings);
  /// In bytes of plain tensors. With no pass to go by, it is what has been saved.
  [[nodiscard]] std::uint64_t total() const { return total_; }

 private:
  std::vector<std::uint64_t> last_, current_;  ///< The bytes of the first so many tensors.
  std::uint64_t total_ = 0;
};

}  // namespace comet
