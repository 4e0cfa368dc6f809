#include "runtime/cuda/queue.hpp"

namespace comet::cuda {

Queue::Queue(Context& context, void* stream)
    : context_(context), stream_(static_cast<CUstream_st*>(stream)), scope_(context) {
  if (context.is_capturing(stream_)) throw Unavailable("its stream is being captured into a CUDA graph");
}

Allocation Queue::upload(std::span<const std::byte> host) const {
  Allocation copy = allocate(host.size());
  upload(host, copy.get());
  return copy;
}

void Queue::upload(std::span<const std::byte> host, std::byte* target) const {
  const Context::RelaxedScope scope(context_);
  // From memory that is not pinned, the driver has taken its own copy by the time that it returns.
  context_.check(context_.driver().cuMemcpyHtoDAsync(address_of(target), host.data(), host.size(), stream_),
                 "copying to the device");
}

std::vector<std::byte> Queue::download(std::span<const std::byte> bytes) const {
  std::vector<std::byte> host(bytes.size());
  download(bytes, host.data());
  return host;
}

void Queue::download(std::span<const std::byte> bytes, std::byte* host) const {
  const Context::RelaxedScope scope(context_);
  const Driver& driver = context_.driver();
  context_.check(driver.cuMemcpyDtoHAsync(host, address_of(bytes.data()), bytes.size(), stream_),
                 "copying from the device");
  context_.check(driver.cuStreamSynchronize(stream_), "waiting for a stream");
}

void Queue::clear(std::span<std::uint32_t> words) const {
  context_.check(context_.driver().cuMemsetD32Async(address_of(words.data()), 0, words.size(), stream_),
                 "clearing memory");
}

}  // namespace comet::cuda
