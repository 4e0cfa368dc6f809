// A stream, open for work.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "runtime/cuda/context.hpp"

namespace comet::cuda {

/// Spans are of device memory unless they are called `host`. Only `download` waits.
class Queue {
 public:
  /// Throws Unavailable if the stream is being captured: a graph would replay addresses that are long gone.
  Queue(Context& context, void* stream);

  [[nodiscard]] Context& context() const { return context_; }
  [[nodiscard]] CUstream_st* stream() const { return stream_; }
  [[nodiscard]] Allocation allocate(std::size_t size) const { return context_.allocate(size, stream_); }

  [[nodiscard]] Allocation upload(std::span<const std::byte> host) const;
  [[nodiscard]] std::vector<std::byte> download(std::span<const std::byte> bytes) const;
  void upload(std::span<const std::byte> host, std::byte* target) const;
  void download(std::span<const std::byte> bytes, std::byte* host) const;
  void clear(std::span<std::uint32_t> words) const;

  template <class Arguments>
  void launch(CUfunc_st* kernel, std::uint32_t blocks, Arguments arguments) const {
    void* list = &arguments;
    context_.check(context_.driver().cuLaunchKernel(kernel, blocks, 1, 1, block_threads, 1, 1, 0, stream_,
                                                    &list, nullptr),
                   "launching a kernel");
  }

 private:
  Context& context_;
  CUstream_st* stream_;
  Context::Scope scope_;
};

}  // namespace comet::cuda
