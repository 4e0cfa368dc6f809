// One stored copy's stay in the next tier.
//
//   leaving --> away --> returning --> back
//                ^-----------+----------+
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "runtime/device.hpp"
#include "runtime/tiers/tiers.hpp"

namespace comet {

/// The copy must outlive it. The tier keeps the bytes throughout, so leaving a second time costs nothing.
class Move {
 public:
  enum class Stage : std::uint8_t { leaving, away, returning, back };

  /// Null if the tiers have no room, or the copy is too small to move. `home` gives its device and stream.
  static std::unique_ptr<Move> begin(Stored& copy, Device& device, const Buffer& home, Tiers& tiers);

  [[nodiscard]] Stage stage() const { return stage_; }
  /// The bytes that move, and those of them that take no memory now.
  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] std::size_t bytes_away() const { return stage_ == Stage::away ? size_ : 0; }
  /// Whether its transfer is over, so that the next step would not wait.
  [[nodiscard]] bool is_idle() const { return parcel_->is_idle(); }

  /// Frees the copy's memory. If the copy was leaving and this throws, it is whole, and the move is of no
  /// use.
  void vacate();
  /// Each does nothing unless it is needed. After a failure the copy is away, and either may be tried again.
  void begin_return();
  void complete_return();

 private:
  Move(std::vector<Part*> parts, Device& device, void* stream);
  void free_parts();

  std::vector<Part*> parts_;
  Device& device_;
  void* stream_;
  std::size_t size_ = 0;
  std::unique_ptr<Parcel> parcel_;
  Stage stage_ = Stage::leaving;
};

}  // namespace comet
