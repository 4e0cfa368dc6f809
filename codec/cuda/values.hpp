// A tile's values in shared memory. Warps move them in whole lines, and each thread works on its own row.
#pragma once

#include <cstdint>
#include <type_traits>

#include "codec/cuda/block.hpp"

namespace comet::cuda {

/// What every thread knows of its tile.
struct Tile {
  const Spec& spec;
  std::uint64_t first;
  Word count;
  const WatchArguments* watch = nullptr;  ///< Set for the entropy format's encoders.

  /// The places in this thread's row that are not padding.
  [[nodiscard]] LIBCOMET_DEVICE Word valid() const { return low_bits(in_row(count)); }
};

template <class Arguments>
LIBCOMET_DEVICE Tile tile_of(const Arguments& arguments) {
  const Word start = block_index() * tile_size;
  return {arguments.spec, arguments.first + start, lesser(arguments.count - start, tile_size)};
}

template <DType type>
using Bits = std::conditional_t<type == DType::float32, std::uint32_t, std::uint16_t>;

template <DType type>
LIBCOMET_DEVICE float widen(Bits<type> bits) {
  if constexpr (type == DType::float16) return widen_float16(bits);
  return type == DType::float32 ? from_bits(bits) : format::from_bfloat16(bits);
}

/// The low (0) or high (1) half of a pair of 16-bit values.
template <DType type>
LIBCOMET_DEVICE float widen_half(Word pair, Word half) {
  if constexpr (type == DType::float16) return widen_float16(static_cast<std::uint16_t>(pair >> 16 * half));
  return from_bits(half == 0 ? pair << 16 : pair & 0xFFFF'0000);
}

template <DType type>
LIBCOMET_DEVICE Word narrow_pair(float low, float high) {
  return type == DType::float16 ? narrow_float16s(low, high) : narrow_bfloat16s(low, high);
}

template <class T>
class Values {
 public:
  using Four = Vector<T, 4>;

  /// Pads with zeros.
  LIBCOMET_DEVICE void load_from(const T* source, Word count) {
    if (!is_whole(source, count)) return load_short(source, count);
    // In batches, so that many loads are under way at once.
    LIBCOMET_UNROLL()
    for (Word start = 0; start < quads_a_thread; start += batch) {
      Quad quads[batch];
      LIBCOMET_UNROLL()
      for (Word i = 0; i < batch; ++i)
        quads[i] = load(reinterpret_cast<const Quad*>(source) + quad_of(start + i));
      LIBCOMET_UNROLL()
      for (Word i = 0; i < batch; ++i)
        memory_.set(swizzled(thread_index()) + (start + i) * block_threads, quads[i]);
    }
  }

  LIBCOMET_DEVICE void store_to(T* target, Word count) {
    if (!is_whole(target, count)) return store_short(target, count);
    LIBCOMET_UNROLL()
    for (Word i = 0; i < quads_a_thread; ++i) {
      store(reinterpret_cast<Quad*>(target) + quad_of(i),
            memory_.template get<Quad>(swizzled(thread_index()) + i * block_threads));
    }
  }

  LIBCOMET_DEVICE T get(Word index) { return memory_.template get<T>(place<T>(index)); }
  LIBCOMET_DEVICE void set(Word index, T value) { memory_.set(place<T>(index), value); }

  /// Of this thread's row. `column` is a multiple of 4.
  LIBCOMET_DEVICE Four four(Word column) {
    if constexpr (sizeof(T) == 8) {
      const auto low = in_own_row<Two>(column);
      const auto high = in_own_row<Two>(column + 2);
      return {{low.at[0], low.at[1], high.at[0], high.at[1]}};
    } else if constexpr (sizeof(T) == 2) {
      // As words, so that widening a bfloat16 takes one instruction.
      const auto pairs = in_own_row<Vector<Word, 2>>(column);
      return {{static_cast<T>(pairs.at[0]), static_cast<T>(pairs.at[0] >> 16), static_cast<T>(pairs.at[1]),
               static_cast<T>(pairs.at[1] >> 16)}};
    } else {
      return in_own_row<Four>(column);
    }
  }

  LIBCOMET_DEVICE void set_four(Word column, const Four& values) {
    if constexpr (sizeof(T) == 8) {
      set_in_own_row(column, Two{{values.at[0], values.at[1]}});
      set_in_own_row(column + 2, Two{{values.at[2], values.at[3]}});
    } else {
      set_in_own_row(column, values);
    }
  }

  /// `Part` is aligned to its size, which is at most 16 bytes.
  template <class Part>
  LIBCOMET_DEVICE Part in_own_row(Word column) {
    return memory_.template get<Part>(own_place<Part>(column));
  }
  template <class Part>
  LIBCOMET_DEVICE void set_in_own_row(Word column, const Part& part) {
    memory_.set(own_place<Part>(column), part);
  }

  /// A bit for each value of this thread's row.
  template <class Predicate>
  LIBCOMET_DEVICE Word mark(Predicate predicate) {
    Word bits = 0;
    LIBCOMET_UNROLL()
    for (Word column = 0; column < row_size; column += 4) {
      const Four values = four(column);
      LIBCOMET_UNROLL()
      for (Word i = 0; i < 4; ++i) {
        if (predicate(values.at[i])) bits |= 1U << (column + i);
      }
    }
    return bits;
  }

  LIBCOMET_DEVICE Word differing_from(T value) {
    return mark([&](T each) { return each != value; });
  }

  LIBCOMET_DEVICE void select(Word bits, T clear, T set) {
    LIBCOMET_UNROLL()
    for (Word column = 0; column < row_size; column += 4) {
      Four values;
      LIBCOMET_UNROLL()
      for (Word i = 0; i < 4; ++i) values.at[i] = (bits & 1U << (column + i)) != 0 ? set : clear;
      set_four(column, values);
    }
  }

 private:
  using Two = Vector<T, 2>;
  static constexpr Word quads_a_thread = row_size * sizeof(T) / sizeof(Quad);
  static constexpr Word batch = quads_a_thread < 8 ? quads_a_thread : 8;

  static LIBCOMET_DEVICE bool is_whole(const T* values, Word count) {
    return count == tile_size && reinterpret_cast<std::uintptr_t>(values) % sizeof(Quad) == 0;
  }
  static LIBCOMET_DEVICE Word quad_of(Word turn) { return turn * block_threads + thread_index(); }
  /// Shuffles the quads of each 128-byte line, so that neighbouring rows fall in different banks.
  static LIBCOMET_DEVICE Word swizzled(Word quad) { return quad ^ (quad >> 3 & 7); }

  /// Of the `Part` that starts at a value.
  template <class Part>
  static LIBCOMET_DEVICE Word place(Word index) {
    const Word byte = index * static_cast<Word>(sizeof(T));
    return (byte ^ (byte >> 3 & 0x70)) / static_cast<Word>(sizeof(Part));
  }
  /// The swizzle is linear, so a constant column costs one XOR.
  template <class Part>
  static LIBCOMET_DEVICE Word own_place(Word column) {
    return place<Part>(thread_index() * row_size) ^ place<Part>(column);
  }

  LIBCOMET_DEVICE void load_short(const T* source, Word count) {
    LIBCOMET_UNROLL(1)
    for (Word i = thread_index(); i < tile_size; i += block_threads)
      set(i, i < count ? load(source + i) : T{0});
  }
  LIBCOMET_DEVICE void store_short(T* target, Word count) {
    LIBCOMET_UNROLL(1)
    for (Word i = thread_index(); i < count; i += block_threads) store(target + i, get(i));
  }

  Shared<tile_size * sizeof(T)> memory_;
};

/// Values that are kept as they are, in order. It holds this thread's part.
struct List {
  Word places = 0;
  Scan counts{};
  Word start = 0;  ///< The word of the stored tile at which it begins.

  /// Calls `function(index in the tile, index in the list)`. A warp takes its rows in turn, a lane a value.
  template <class Function>
  LIBCOMET_DEVICE void for_each(Function function) const {
    const Word own = 1U << lane_index();
    Word next = shuffle(counts.before, 0);
    LIBCOMET_UNROLL(8)
    for (Word row = 0; row < warp_size; ++row) {
      const Word bits = shuffle(places, row);
      const Word index = (warp_index() * warp_size + row) * row_size + lane_index();
      if ((bits & own) != 0) function(index, next + count_ones(bits & (own - 1)));
      next += count_ones(bits);
    }
  }
};

LIBCOMET_DEVICE List whole_list(const Tile& tile) {
  return {tile.valid(), {lesser(thread_index() * row_size, tile.count), tile.count}};
}

}  // namespace comet::cuda
