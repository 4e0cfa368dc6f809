// The tier behind a GPU: pinned host memory.
#pragma once

#include <cstddef>
#include <deque>
#include <functional>
#include <utility>

#include "runtime/cuda/context.hpp"
#include "runtime/host/extents.hpp"

namespace comet::cuda {

/// All copies run on one stream of its own, beside the program's, and the host never waits for one. That
/// stream's order also makes it safe to use pinned memory again. Memory is pinned as it is needed, and never
/// unpinned.
class PinnedTier final : public Tier {
 public:
  /// `may_pin` says whether the host can spare so many more bytes.
  PinnedTier(Context& context, std::function<bool(std::size_t)> may_pin)
      : context_(context), may_pin_(std::move(may_pin)) {}

  std::unique_ptr<Parcel> send(std::span<const Part> parts, void* stream) override;

 private:
  class PinnedParcel;
  struct Chunk {
    std::byte* memory;
    Extents extents;
  };

  /// Null if the host has no room.
  Chunk* pin(std::size_t least);

  Context& context_;
  std::function<bool(std::size_t)> may_pin_;
  CUstream_st* stream_ = nullptr;
  std::deque<Chunk> chunks_;
  std::size_t pinned_bytes_ = 0;
};

}  // namespace comet::cuda
