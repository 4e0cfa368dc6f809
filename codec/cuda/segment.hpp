// A segment's tiles: into scratch in any order, from there into the stored layout, and back to values.
#pragma once

#include <cstdint>
#include <type_traits>

#include "codec/cuda/tile.hpp"

namespace comet::cuda {

/// Returns the word of scratch's data at which this block's tile goes.
LIBCOMET_DEVICE Word claim_room(const EncodeArguments& arguments, const Scratch& layout, Word size) {
  Word* scratch = arguments.scratch;
  const std::uint64_t cursor =
      fetch_add(reinterpret_cast<std::uint64_t*>(scratch), std::uint64_t{1} << 32 | size);
  const auto offset = static_cast<Word>(cursor);
  if (cursor >> 32 == layout.tiles - 1) store(arguments.total, offset + size);
  atomic_add(scratch + Scratch::chunk_sizes + block_index() / Scratch::chunk_tiles, size);
  store(scratch + layout.sizes() + block_index(), size);
  store(scratch + layout.offsets() + block_index(), offset);
  return offset;
}

template <class Coder>
LIBCOMET_DEVICE void encode_tile(const EncodeArguments& arguments) {
  using T = typename Coder::Value;
  using Out = std::conditional_t<Coder::has_symbols, CodedWriter, Writer<header_words>>;
  struct Memory {
    Values<T> values;
    typename Out::Memory out;
    Block::Memory block;
  };
  auto& memory = shared_memory<Memory>();
  glimpse_if_watched<Coder>(arguments);
  Tile tile = tile_of(arguments);
  tile.watch = &arguments.watch;
  Block block(memory.block);
  Out out(memory.out);
  memory.values.load_from(static_cast<const T*>(arguments.values) + block_index() * tile_size, tile.count);
  out.begin();
  barrier();
  write_tile<Coder>(tile, block, memory.values, out);

  const Scratch layout{divide_up(arguments.count, tile_size)};
  const bool claims = thread_index() == warp_size - 1;
  const Word offset = block.share(claims ? claim_room(arguments, layout, out.size()) : 0).at[0].at[0];
  if (offset + out.size() <= arguments.capacity)
    out.copy_out(memory.values, arguments.scratch + layout.data() + offset);
}

LIBCOMET_DEVICE Word sum_words(const Word* words, Word count) {
  Word sum = 0;
  for (Word i = lane_index(); i < count; i += warp_size) sum += load(words + i);
  return warp_sum(sum);
}

LIBCOMET_DEVICE void compact_tile(const CompactArguments& arguments) {
  const Word tile = block_index() * block_warps + warp_index();
  if (tile >= arguments.tiles) return;
  const Scratch layout{arguments.tiles};
  const Word* sizes = arguments.scratch + layout.sizes();
  const Word in_chunk = tile % Scratch::chunk_tiles;
  const Word begin = layout.tiles +
                     sum_words(arguments.scratch + Scratch::chunk_sizes, tile / Scratch::chunk_tiles) +
                     sum_words(sizes + tile - in_chunk, in_chunk);
  const Word size = load(sizes + tile);
  const Word* from = arguments.scratch + layout.data() + load(arguments.scratch + layout.offsets() + tile);
  constexpr Word batch = 8;
  LIBCOMET_UNROLL(1)
  for (Word start = lane_index(); start < size; start += batch * warp_size) {
    Word words[batch];
    LIBCOMET_UNROLL()
    for (Word i = 0; i < batch; ++i)
      words[i] = start + i * warp_size < size ? load(from + start + i * warp_size) : 0;
    LIBCOMET_UNROLL()
    for (Word i = 0; i < batch; ++i) {
      if (start + i * warp_size < size) store(arguments.stored + begin + start + i * warp_size, words[i]);
    }
  }
  const Word end = begin + size;
  if (lane_index() == 0) store(arguments.stored + tile, end);
  if (tile + 1 == layout.tiles && lane_index() < (0 - end) % 4)
    store(arguments.stored + end + lane_index(), 0U);
}

template <class Coder>
LIBCOMET_DEVICE void decode_tile(const DecodeArguments& arguments) {
  using T = typename Coder::Value;
  struct Memory {
    Values<T> values;
    std::conditional_t<Coder::has_symbols, SymbolMemory, Quad> symbols;
    Block::Memory block;
  };
  auto& memory = shared_memory<Memory>();
  const Tile tile = tile_of(arguments);
  Block block(memory.block);
  const Word* stored = arguments.stored;
  const Word begin =
      block_index() == 0 ? divide_up(arguments.count, tile_size) : load(stored + block_index() - 1);
  const Word end = load(stored + block_index());
  constexpr Word most_words = tile_size * sizeof(T) / sizeof(Word) + 1;
  if (begin < end && end <= arguments.words && end - begin <= most_words) {
    // Each field's place depends on the one before, so without this every read would miss in turn.
    constexpr Word line_words = 32;
    if (thread_index() * line_words < end - begin) prefetch(stored + begin + thread_index() * line_words);
    Reader in(stored + begin, end - begin);
    if (read_tile<Coder>(tile, block, in, memory)) {
      barrier();
      return memory.values.store_to(static_cast<T*>(arguments.values) + block_index() * tile_size,
                                    tile.count);
    }
  }
  if (thread_index() == 0) store(arguments.damaged, 1U);
}

}  // namespace comet::cuda
