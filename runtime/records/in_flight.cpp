#include "runtime/records/in_flight.hpp"

#include <algorithm>
#include <utility>

namespace comet {
namespace {

constexpr std::size_t patience = 8;
// What is in flight may add this small a part to the stored bytes.
constexpr std::size_t stored_bytes_per_byte_in_flight = 8;

}  // namespace

void InFlight::add(TensorId tensor, const Buffer& source, std::unique_ptr<Pending> pending) {
  entries_.push_back({tensor, source, std::move(pending)});
}

std::unique_ptr<Pending> InFlight::take(TensorId tensor) noexcept {
  const auto entry = std::ranges::find(entries_, tensor, &Entry::tensor);
  if (entry == entries_.end()) return nullptr;
  auto pending = std::move(entry->pending);
  entries_.erase(entry);
  return pending;
}

const Buffer* InFlight::source(TensorId tensor) const {
  const auto entry = std::ranges::find(entries_, tensor, &Entry::tensor);
  return entry == entries_.end() ? nullptr : &entry->source;
}

std::shared_ptr<Fence> InFlight::obstacle(TensorId tensor) {
  Pending& pending = *std::ranges::find(entries_, tensor, &Entry::tensor)->pending;
  return pending.is_ready() ? nullptr : pending.fence();
}

bool InFlight::is_due(TensorId tensor) {
  const auto entry = std::ranges::find(entries_, tensor, &Entry::tensor);
  std::size_t bytes = 0;
  std::size_t stores = 0;
  for (auto later = entry; later != entries_.end(); ++later, ++stores) {
    bytes += later->source.size + later->pending->scratch_size();
  }
  return (stores > 1 && bytes > cap_) || stores > most_stores || entry->pending->is_ready();
}

std::size_t InFlight::due(std::span<TensorId, most_due> out) {
  std::size_t count = 0;
  for (Entry& entry : entries_) {
    if (count == most_due || !is_due(entry.tensor)) break;
    ++entry.times_due;
    out[count++] = entry.tensor;
  }
  std::ranges::reverse(out.first(count));
  return count;
}

std::optional<TensorId> InFlight::neglected() const {
  if (entries_.empty() || entries_.front().times_due < patience) return std::nullopt;
  return entries_.front().tensor;
}

void InFlight::scale_to(std::size_t stored_bytes) {
  cap_ = std::max(least_cap, stored_bytes / stored_bytes_per_byte_in_flight);
}

}  // namespace comet
