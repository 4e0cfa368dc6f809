// The quantisers of Encoding::bounded. quantisers.hpp describes their members.
#pragma once

#include "codec/host/tile.hpp"

namespace comet::host {

class DitheredQuantiser {
 public:
  explicit DitheredQuantiser(const Tile& tile);

  bool plan(const float* values);
  bool quantise(const float* values, Symbols& symbols) const;
  [[nodiscard]] format::Packing packing() const { return format::rice_packing(plan_.coder.zeros != 0); }
  void write(BitWriter& out) const;
  bool read(BitReader& in);
  void dequantise(const Symbols& symbols, float* values) const;

 private:
  [[nodiscard]] bool by_channel() const { return !tile_.spec.channels.bounds.empty(); }
  [[nodiscard]] bool by_block() const { return tile_.spec.bound_kind == BoundKind::by_block; }
  [[nodiscard]] bool centred() const { return plan_.coder.mapping == format::Mapping::centred; }
  bool plan_by_tile(const Survey& survey, const BlockFloats& block_sums);
  void plan_by_block(const float* values, const Survey& survey, const BlockFloats& block_sums);
  void plan_by_channel(const float* values, const Survey& survey);
  void make_grids();
  void place_centres();

  const Tile& tile_;
  DitheredTile plan_;
  /// What the grids follow from: the step; by block, the typical scale; by channel, the largest magnitude.
  float scale_ = 0;
  BlockScales block_scales_;
  float granule_ = 0;
  BlockNumbers centre_codes_;  ///< By block, the first serves all.
  ValueGrids grids_;
};

class LorenzoQuantiser {
 public:
  explicit LorenzoQuantiser(const Tile& tile) : tile_(tile) {}

  bool plan(const float* values);
  bool quantise(const float* values, Symbols& symbols) const;
  void predict(Symbols& symbols) const;
  [[nodiscard]] format::Packing packing() const { return format::rice_packing(has_zero_); }
  void write(BitWriter& out) const;
  bool read(BitReader& in);
  void dequantise(Symbols& symbols, float* values) const;

 private:
  const Tile& tile_;
  format::Grid grid_{};
  bool has_zero_ = false;
};

}  // namespace comet::host
