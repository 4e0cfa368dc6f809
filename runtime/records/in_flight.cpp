#include "runtime/records/in_flight.hpp"

#include <algorithm>

namespace comet {
namespace {

constexpr std::size_t patience = 8;
// What is in flight may add this small a part to the stored bytes.
constexpr std::size_t stored_bytes_per_byte_in_flight = 8;

const state::Encoding& encoding_of(const Record& record) { return *record.as<state::Encoding>(); }

}  // namespace

void InFlight::remove(const Record& record) noexcept {
  const auto entry = std::ranges::find(entries_, &record, &Entry::record);
  if (entry != entries_.end()) entries_.erase(entry);
}

bool InFlight::is_due(const Record& record) const {
  std::size_t bytes = 0;
  std::size_t stores = 0;
  for (auto later = std::ranges::find(entries_, &record, &Entry::record); later != entries_.end(); ++later) {
    const state::Encoding& encoding = encoding_of(*later->record);
    bytes += encoding.source.size + encoding.pending->scratch_size();
    ++stores;
  }
  return (stores > 1 && bytes > cap_) || stores > most_stores || encoding_of(record).pending->is_ready();
}

std::size_t InFlight::due(std::span<TensorId, most_due> out) {
  std::size_t count = 0;
  for (Entry& entry : entries_) {
    if (count == most_due || !is_due(*entry.record)) break;
    ++entry.times_due;
    out[count++] = entry.record->id;
  }
  std::ranges::reverse(out.first(count));
  return count;
}

Record* InFlight::neglected() const {
  if (entries_.empty() || entries_.front().times_due < patience) return nullptr;
  return entries_.front().record;
}

void InFlight::scale_to(std::size_t stored_bytes) {
  cap_ = std::max(least_cap, stored_bytes / stored_bytes_per_byte_in_flight);
}

}  // namespace comet
