#include "runtime/cuda/watches.hpp"

#include <atomic>
#include <bit>
#include <cstring>

namespace comet::cuda {
namespace {

constexpr std::size_t chunk_places = 4096;
constexpr std::size_t chunk_size = chunk_places * Findings::words * sizeof(std::uint32_t);

std::uint32_t* findings_in(std::byte* chunk, std::uint32_t place) {
  return reinterpret_cast<std::uint32_t*>(chunk) + place % chunk_places * Findings::words;
}

/// Leaves zero. A word that is zero already is not written, so that nothing which is arriving gets lost.
template <class Word>
Word take_word(Word& word) {
  const std::atomic_ref shared(word);
  return shared.load() == 0 ? 0 : shared.exchange(0);
}

float float_of(std::uint64_t bits) { return std::bit_cast<float>(static_cast<std::uint32_t>(bits)); }

}  // namespace

WatchArguments Watches::arguments_for(Context& context, const Watch& watch) {
  while (chunks_.size() <= watch.place / chunk_places) {
    const Context::Mapped chunk = context.pin(chunk_size);
    std::memset(chunk.on_host, 0, chunk_size);
    chunks_.push_back(chunk);
  }
  return {findings_in(chunks_[watch.place / chunk_places].on_device, watch.place), watch.largest_expected};
}

std::optional<Magnitudes> Watches::take(std::uint32_t place) {
  if (place / chunk_places >= chunks_.size()) return std::nullopt;
  std::uint32_t* findings = findings_in(chunks_[place / chunk_places].on_host, place);
  const std::uint64_t glimpse = take_word(*reinterpret_cast<std::uint64_t*>(findings + Findings::glimpse));
  const std::uint32_t largest = take_word(findings[Findings::largest]);
  if (glimpse == 0 && largest == 0) return std::nullopt;
  return Magnitudes{
      .largest = float_of(largest), .typical = float_of(glimpse), .offset = float_of(glimpse >> 32)};
}

}  // namespace comet::cuda
