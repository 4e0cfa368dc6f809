// Pinned host memory in which encoders leave their tensors' magnitudes.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "runtime/cuda/context.hpp"

namespace comet::cuda {

/// Each place has a few words for life. The host reads whatever has arrived, so a tensor costs no event and
/// no call to the driver.
class Watches {
 public:
  /// Pins more memory once for each few thousand places.
  WatchArguments arguments_for(Context& context, const Watch& watch);
  /// What encoders have left for this place since the last call.
  std::optional<Magnitudes> take(std::uint32_t place);

 private:
  std::vector<Context::Mapped> chunks_;
};

}  // namespace comet::cuda
