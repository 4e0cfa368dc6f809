// codec/cuda/simt.hpp, for fibers.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <numeric>

#include "codec/format/numbers.hpp"
#include "tests/cuda/simulator/blocks.hpp"

#define LIBCOMET_DEVICE inline
#define LIBCOMET_UNROLL(times)
#define LIBCOMET_KERNEL(name, Arguments)                                                                   \
  static void name(const Arguments& arguments);                                                            \
  static const bool name##_is_known = comet::simulator::add_kernel(                                        \
      #name, {[](const void* each) { name(*static_cast<const Arguments*>(each)); }, {sizeof(Arguments)}}); \
  static void name([[maybe_unused]] const Arguments& arguments)
#define LIBCOMET_LIGHT_KERNEL LIBCOMET_KERNEL

namespace comet::cuda {

using Site = std::uint32_t;
using simulator::Access;

inline std::uint32_t thread_index() { return simulator::running_thread; }
inline std::uint32_t block_index() { return simulator::running_block; }
inline void barrier(Site site = __builtin_LINE()) { simulator::meet_block(false, site); }
inline bool barrier_any(bool holds, Site site = __builtin_LINE()) {
  return simulator::meet_block(holds, site);
}

inline void expect(bool holds) {
  if (!holds) simulator::breach("an index is out of bounds");
}

inline std::uint32_t ballot(bool holds, Site site = __builtin_LINE()) {
  const auto& all = simulator::meet_warp(holds ? 1U << thread_index() % 32 : 0, site);
  return std::accumulate(all.begin(), all.end(), 0U);
}
inline std::uint32_t shuffle(std::uint32_t x, std::uint32_t lane, Site site = __builtin_LINE()) {
  expect(lane < 32);
  return simulator::meet_warp(x, site)[lane];
}
inline std::uint32_t shuffle_up(std::uint32_t x, std::uint32_t distance, Site site = __builtin_LINE()) {
  const std::uint32_t lane = thread_index() % 32;
  return shuffle(x, lane < distance ? lane : lane - distance, site);
}
inline std::uint32_t shuffle_xor(std::uint32_t x, std::uint32_t bits, Site site = __builtin_LINE()) {
  return shuffle(x, (thread_index() % 32) ^ bits, site);
}
inline std::uint32_t warp_sum(std::uint32_t x, Site site = __builtin_LINE()) {
  const auto& all = simulator::meet_warp(x, site);
  return std::accumulate(all.begin(), all.end(), 0U);
}
inline std::uint32_t warp_max(std::uint32_t x, Site site = __builtin_LINE()) {
  return std::ranges::max(simulator::meet_warp(x, site));
}

inline std::uint32_t count_ones(std::uint32_t x) { return std::popcount(x); }
inline std::uint32_t leading_zeros(std::uint32_t x) { return std::countl_zero(x); }
inline std::uint32_t reverse_bits(std::uint32_t x) {
  x = (x >> 1 & 0x5555'5555) | (x & 0x5555'5555) << 1;
  x = (x >> 2 & 0x3333'3333) | (x & 0x3333'3333) << 2;
  return __builtin_bswap32((x >> 4 & 0x0F0F'0F0F) | (x & 0x0F0F'0F0F) << 4);
}
inline std::uint32_t funnel_right(std::uint32_t low, std::uint32_t high, std::uint32_t shift) {
  return static_cast<std::uint32_t>((std::uint64_t{high} << 32 | low) >> shift % 32);
}
inline std::uint32_t low_halves(std::uint32_t a, std::uint32_t b) { return (a & 0xFFFF) | b << 16; }
inline std::uint32_t high_halves(std::uint32_t a, std::uint32_t b) { return a >> 16 | (b & 0xFFFF'0000); }
inline std::uint32_t add_halves(std::uint32_t sum, std::uint32_t pair) {
  return sum + (pair & 0xFFFF) + (pair >> 16);
}
inline std::uint32_t permute_bytes(std::uint32_t a, std::uint32_t b, std::uint32_t selector) {
  std::uint32_t bytes = 0;
  for (std::uint32_t shift = 0; shift < 32; shift += 8, selector >>= 4) {
    const std::uint32_t byte = (std::uint64_t{b} << 32 | a) >> (selector & 7) * 8 & 0xFF;
    bytes |= ((selector & 8) != 0 ? byte / 0x80 * 0xFF : byte) << shift;
  }
  return bytes;
}
inline std::uint32_t select_bits(std::uint32_t mask, std::uint32_t set, std::uint32_t clear) {
  return (set & mask) | (clear & ~mask);
}

inline std::uint32_t equal_float16s(std::uint32_t a, std::uint32_t b) {
  const auto half = [&](std::uint32_t shift) {
    return format::from_float16(a >> shift & 0xFFFF) == format::from_float16(b >> shift & 0xFFFF) ? 0xFFFF
                                                                                                  : 0;
  };
  return low_halves(half(0), half(16));
}
inline float greatest_or_nan(float a, float b) {
  return std::isunordered(a, b) ? format::from_bits(0x7FFF'FFFF) : std::max(a, b);
}
template <class Function>
std::uint32_t on_halves(DType type, std::uint32_t a, std::uint32_t b, Function function) {
  const auto half = [&](std::uint32_t shift) {
    return format::narrow(
        type, function(format::widen(type, a >> shift & 0xFFFF), format::widen(type, b >> shift & 0xFFFF)));
  };
  return low_halves(half(0), half(16));
}
template <DType type>
std::uint32_t least_halves(std::uint32_t a, std::uint32_t b) {
  return on_halves(type, a, b, [](float x, float y) { return std::isnan(x) || y < x ? y : x; });
}
template <DType type>
std::uint32_t greatest_halves(std::uint32_t a, std::uint32_t b) {
  return on_halves(type, a, b, [](float x, float y) { return std::isnan(x) || y > x ? y : x; });
}
template <DType type>
std::uint32_t greatest_halves_or_nan(std::uint32_t a, std::uint32_t b) {
  return on_halves(type, a, b, greatest_or_nan);
}

/// A GPU's conversions give every NaN the same bits.
inline float widen_float16(std::uint16_t bits) {
  return (bits & 0x7FFF) > 0x7C00 ? format::from_bits(0x7FFF'FFFF) : format::from_float16(bits);
}
inline std::uint32_t narrow_float16s(float low, float high) {
  const auto narrow = [](float x) { return x != x ? 0x7FFF : format::to_float16(x); };
  return low_halves(narrow(low), narrow(high));
}
inline std::uint32_t narrow_bfloat16s(float low, float high) {
  const auto narrow = [](float x) { return x != x ? 0x7FFF : format::to_bfloat16(x); };
  return low_halves(narrow(low), narrow(high));
}

template <class T>
T read_unchecked(const T* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class Memory>
Memory& shared_memory() {
  return *static_cast<Memory*>(simulator::claim_shared(sizeof(Memory)));
}
template <class T>
T shared_load(const T* from) {
  simulator::check_shared(from, sizeof(T), Access::read);
  return read_unchecked(from);
}
template <class T>
void shared_store(T* to, T value) {
  simulator::check_shared(to, sizeof(T), Access::write);
  std::memcpy(to, &value, sizeof value);
}
inline void shared_or(std::uint32_t* to, std::uint32_t bits) {
  simulator::check_shared(to, sizeof *to, Access::atomic);
  bits |= read_unchecked(to);
  std::memcpy(to, &bits, sizeof bits);
}
inline void shared_max(std::uint32_t* to, std::uint32_t value) {
  simulator::check_shared(to, sizeof *to, Access::atomic);
  value = std::max(value, read_unchecked(to));
  std::memcpy(to, &value, sizeof value);
}

template <class T>
T load(const T* from) {
  simulator::check_global(from, sizeof(T), alignof(T), Access::read);
  return read_unchecked(from);
}
template <class T>
void store(T* to, T value) {
  simulator::check_global(to, sizeof(T), alignof(T), Access::write);
  std::memcpy(to, &value, sizeof value);
}
inline void store_if(bool holds, std::uint32_t* to, std::uint32_t value) {
  if (holds) store(to, value);
}
inline void prefetch(const std::uint32_t* from) { load(from); }
inline void atomic_add(std::uint32_t* to, std::uint32_t amount) { store(to, load(to) + amount); }
inline std::uint64_t fetch_add(std::uint64_t* to, std::uint64_t amount) {
  const std::uint64_t before = load(to);
  store(to, before + amount);
  return before;
}

}  // namespace comet::cuda
