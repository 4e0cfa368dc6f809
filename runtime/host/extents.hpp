// Hands out ranges of an address space. It touches no memory.
#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <set>
#include <utility>

namespace comet {

struct Extent {
  std::size_t offset = 0;
  std::size_t size = 0;
};

/// Best fit, lowest address first, with free neighbours merged.
class Extents {
 public:
  explicit Extents(std::size_t capacity);

  /// Throws std::bad_alloc with nothing changed.
  std::optional<Extent> take(std::size_t size);
  /// `offset` came from `take`. Never allocates, so that freeing cannot fail.
  Extent give_back(std::size_t offset) noexcept;

 private:
  using BySize = std::set<std::pair<std::size_t, std::size_t>>;
  struct Range {
    std::size_t size = 0;
    BySize::node_type parked;  ///< While the range is taken, it keeps its entry of `free_` here.
  };

  std::map<std::size_t, Range> ranges_;
  BySize free_;
};

}  // namespace comet
