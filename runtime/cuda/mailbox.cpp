#include "runtime/cuda/mailbox.hpp"

#include <algorithm>
#include <utility>

#include "runtime/cuda/sums.hpp"
#include "runtime/host/page_pool.hpp"

namespace comet::cuda {
namespace {

// Pinning is slow, and this holds a sample of a model with a few hundred parameters.
constexpr std::size_t least_chunk = std::size_t{4} << 20;

}  // namespace

Mailbox::Slot Mailbox::take(Context& context, std::size_t size) {
  size = round_up(size, alignof(Statistics));
  for (const auto& chunk : chunks_) {
    if (chunk.use_count() == 1) chunk->used = 0;
  }
  auto roomy =
      std::ranges::find_if(chunks_, [&](const auto& each) { return each->used + size <= each->size; });
  if (roomy == chunks_.end()) {
    const std::size_t chunk_size = std::max(size, least_chunk);
    roomy = chunks_.insert(roomy, std::make_shared<Chunk>(Chunk{context.pin(chunk_size), chunk_size, 0}));
  }
  Chunk& chunk = **roomy;
  const std::size_t start = std::exchange(chunk.used, chunk.used + size);
  return {*roomy, {chunk.memory.on_host + start, chunk.memory.on_device + start}};
}

// Now, since the stream may be gone, or under capture, by the time that the fences are taken.
void Mailbox::mark(const Queue& queue) {
  auto end = ends_.find(queue.stream());
  if (end == ends_.end()) end = ends_.emplace(queue.stream(), std::make_shared<Event>(queue.context())).first;
  end->second->record(queue);
}

Later<Statistics> Mailbox::measure(const Queue& queue, DType type, std::span<const std::byte> values,
                                   std::size_t channels, std::uint64_t inner) {
  const Slot slot = take(queue.context(), channels * sizeof(Statistics));
  queue_measure(queue, type, values, inner, {reinterpret_cast<Statistics*>(slot.memory.on_device), channels});
  mark(queue);
  return {slot.chunk, {reinterpret_cast<const Statistics*>(slot.memory.on_host), channels}};
}

Later<float> Mailbox::copy(const Queue& queue, std::span<const std::byte> floats) {
  Context& context = queue.context();
  const Slot slot = take(context, floats.size());
  // To pinned memory, it returns at once.
  context.check(context.driver().cuMemcpyDtoHAsync(slot.memory.on_host, address_of(floats.data()),
                                                   floats.size(), queue.stream()),
                "copying from the device");
  mark(queue);
  return {slot.chunk, {reinterpret_cast<const float*>(slot.memory.on_host), floats.size() / sizeof(float)}};
}

Fences Mailbox::take_fences() {
  Fences fences;
  for (auto& [stream, end] : std::exchange(ends_, {})) fences.push_back(std::move(end));
  return fences;
}

}  // namespace comet::cuda
