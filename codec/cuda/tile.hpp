// One tile, coded by whichever form and encoding suits it. The choices are those of codec/host/tile.cpp.
#pragma once

#include <cstdint>

#include "codec/cuda/dequantise.hpp"
#include "codec/cuda/quantise.hpp"

namespace comet::cuda {

using format::Form;

/// What a kernel does with a tile in the coded form.
template <class T>
struct Exact {
  using Value = T;
  static constexpr bool is_mask = false, has_symbols = false;
};

template <DType type>
struct Mask {
  using Value = Bits<type>;
  static constexpr bool is_mask = true, has_symbols = false;

  static LIBCOMET_DEVICE Word find_inside(const Interval& interval, Values<Value>& values) {
    // A GPU compares denormals rightly, so this is format::is_inside.
    return ~values.mark([&](Value bits) {
      const float x = widen<type>(bits);
      return (x <= interval.low) | (x >= interval.high);
    });
  }

  static LIBCOMET_DEVICE void restore(const Interval& interval, Word inside, Values<Value>& values) {
    values.select(inside, static_cast<Value>(format::narrow(type, interval.outside)),
                  static_cast<Value>(format::narrow(type, interval.inside)));
  }

  template <class Out>
  static LIBCOMET_DEVICE void write(const Tile& tile, Block& block, Values<Value>& values, Out& out) {
    write_bitmap(block, out, find_inside(tile.spec.interval, values) & tile.valid());
  }

  static LIBCOMET_DEVICE bool read(const Tile& tile, Block& block, Reader& in, Values<Value>& values) {
    Word inside = 0;
    if (!read_bitmap(block, in, inside)) return false;
    restore(tile.spec.interval, inside, values);
    return true;
  }
};

template <DType type>
struct Lossy {
  using Value = Bits<type>;
  static constexpr DType watched_type = type;
  static constexpr bool is_mask = false, has_symbols = true;

  static LIBCOMET_DEVICE bool write(const Tile& tile, Block& block, Values<Value>& values, CodedWriter& out) {
    return Quantiser<type>(tile, block, values, out).write();
  }
  static LIBCOMET_DEVICE bool read(const Tile& tile, Block& block, Reader& in, Values<Value>& values,
                                   SymbolMemory& memory, Patches<Value>& patches) {
    return Dequantiser<type>(tile, block, values, memory).read(in, patches);
  }
};

struct Indices {
  using Value = std::uint64_t;
  static constexpr bool is_mask = false, has_symbols = true;

  static LIBCOMET_DEVICE bool write(const Tile& tile, Block& block, Values<Value>& values, CodedWriter& out) {
    const format::Places places = format::make_places(tile.spec.window);
    const Origins origins(tile);
    const Symbols symbols = quantise_row<Pace::rolled>(values, [&](Word column, Value index) {
      return format::place_of(places, origins.at(column), index);
    });
    if (barrier_any((~symbols.differing_from(format::patch_symbol) & tile.valid()) != 0)) return false;
    write_symbols(tile, block, out, symbols, format::Packing{});
    return true;
  }

  static LIBCOMET_DEVICE bool read(const Tile& tile, Block& block, Reader& in, Values<Value>& values,
                                   SymbolMemory& memory, Patches<Value>& /*patches*/) {
    Symbols symbols;
    if (!read_symbols(tile, block, in, memory, symbols)) return false;
    const format::Places places = format::make_places(tile.spec.window);
    const Origins origins(tile);
    for_each_four<Pace::rolled>(symbols, [&](Word column, const Quad& four) {
      Values<Value>::Four indices;
      LIBCOMET_UNROLL()
      for (Word i = 0; i < 4; ++i)
        indices.at[i] = format::index_of(places, origins.at(column + i), four.at[i]);
      values.set_four(column, indices);
    });
    return true;
  }
};

/// Most tiles show a third value in their first row. Every warp looks, which saves a barrier.
template <class T>
LIBCOMET_DEVICE bool starts_with_three_values(const Tile& tile, Values<T>& values) {
  const T own = values.get(lane_index());
  const bool other = lane_index() < tile.count && own != values.get(0);
  const T second = values.get(lowest_one(ballot(other)) % warp_size);
  return ballot(other && own != second) != 0;
}

/// False if the tile has more than two values.
template <class T>
LIBCOMET_DEVICE bool find_two_values(const Tile& tile, Block& block, Values<T>& values, Patches<T>& patches) {
  patches = find_patches(block, values, values.differing_from(values.get(0)) & tile.valid());
  return patches.kind != PatchKind::listed;
}

template <class T, class Out>
LIBCOMET_DEVICE void write_raw(const Tile& tile, Out& out) {
  out.begin_again();
  out.put(static_cast<Word>(Form::raw), format::form_bits);
  out.template put_list<T>(whole_list(tile));
}

template <class T>
LIBCOMET_DEVICE bool is_smaller_than_raw(const Tile& tile, Word words) {
  return words < format::raw_tile_words(tile.count, sizeof(T));
}

/// A pair of values as `patches` describes it, or else the non-zero values, or else all of them.
template <class T, class Out>
LIBCOMET_DEVICE void write_exact(const Tile& tile, Block& block, Values<T>& values, Out& out,
                                 Patches<T> patches) {
  const bool sparse = patches.kind == PatchKind::listed;
  if (sparse) {
    const Word non_zero = values.differing_from(0);
    patches.list = {non_zero, block.scan(count_ones(non_zero))};
  }
  const bool dense = sparse && patches.list.counts.total == tile.count;
  if (!dense) {
    out.put(static_cast<Word>(Form::filled), format::form_bits);
    out.put_value(sparse ? T{0} : values.get(0));
    write_patches(block, out, patches);
  }
  if (dense || (sparse && !is_smaller_than_raw<T>(tile, out.size()))) write_raw<T>(tile, out);
}

template <class Coder, class Out>
LIBCOMET_DEVICE void write_tile(const Tile& tile, Block& block, Values<typename Coder::Value>& values,
                                Out& out) {
  using T = typename Coder::Value;
  if constexpr (Coder::is_mask) {
    out.put(static_cast<Word>(Form::coded), format::form_bits);
    Coder::write(tile, block, values, out);
  } else {
    Patches<T> patches{PatchKind::listed};
    if (starts_with_three_values(tile, values) || !find_two_values(tile, block, values, patches)) {
      if constexpr (Coder::has_symbols) {
        out.put(static_cast<Word>(Form::coded), format::form_bits);
        if (Coder::write(tile, block, values, out) && is_smaller_than_raw<T>(tile, out.size())) return;
        out.begin_again();
      }
      patches = {PatchKind::listed};
    }
    write_exact(tile, block, values, out, patches);
  }
}

template <class T>
LIBCOMET_DEVICE bool read_exact(const Tile& tile, Block& block, Reader& in, Form form, Values<T>& values,
                                Patches<T>& patches) {
  if (form == Form::raw) {
    patches = {PatchKind::listed, whole_list(tile)};
    in.get_list<T>(patches.list);
    return true;
  }
  const T fill = in.get_value<T>();
  if (form != Form::filled || !read_patches(block, in, patches)) return false;
  values.select(patches.list.places, fill, patches.value);
  if (patches.kind == PatchKind::same) patches.kind = PatchKind::none;
  return patches.kind == PatchKind::none || fill == 0;
}

template <class Coder, class Memory>
[[nodiscard]] LIBCOMET_DEVICE bool read_tile(const Tile& tile, Block& block, Reader& in, Memory& memory) {
  const auto form = static_cast<Form>(in.get(format::form_bits));
  if constexpr (Coder::is_mask) {
    return form == Form::coded && Coder::read(tile, block, in, memory.values) && in.finished();
  } else {
    Patches<typename Coder::Value> patches;
    bool sound = false;
    if (form != Form::coded) {
      sound = read_exact(tile, block, in, form, memory.values, patches);
    } else if constexpr (Coder::has_symbols) {
      sound = Coder::read(tile, block, in, memory.values, memory.symbols, patches);
    }
    if (!sound || !in.finished()) return false;
    if (patches.kind != PatchKind::none) apply_patches(in, patches, memory.values);
    return true;
  }
}

}  // namespace comet::cuda
