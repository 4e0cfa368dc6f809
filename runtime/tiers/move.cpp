#include "runtime/tiers/move.hpp"

#include <utility>

#include "runtime/host/page_pool.hpp"

namespace comet {

Move::Move(std::vector<Part*> parts, Device& device, void* stream)
    : parts_(std::move(parts)), device_(device), stream_(stream) {
  for (const Part* part : parts_) size_ += part->size;
}

std::unique_ptr<Move> Move::begin(Stored& copy, Device& device, const Buffer& home, Tiers& tiers) {
  std::vector<Part*> moving;
  std::vector<Part> sent;
  for (Part& part : copy.parts()) {
    if (part.size < page_size || (home.device == host_device && part.size % page_size != 0)) continue;
    moving.push_back(&part);
    sent.push_back(part);
  }
  if (moving.empty()) return nullptr;
  std::unique_ptr<Move> move(new Move(std::move(moving), device, home.stream));
  move->parcel_ = tiers.send(sent, device, home);
  return move->parcel_ ? std::move(move) : nullptr;
}

void Move::free_parts() {
  for (Part* part : parts_) part->memory.reset();
  stage_ = Stage::away;
}

void Move::vacate() {
  try {
    parcel_->complete();
  } catch (const std::exception&) {
    if (stage_ == Stage::leaving) throw;
    // Otherwise it is a fetch that failed, and nothing waits for that.
  }
  free_parts();
}

void Move::begin_return() {
  if (stage_ != Stage::away) return;
  std::vector<Part> fresh;
  fresh.reserve(parts_.size());
  for (const Part* part : parts_) fresh.push_back({device_.allocate(part->size, stream_).memory, part->size});
  parcel_->fetch(fresh);
  for (std::size_t index = 0; index < parts_.size(); ++index) *parts_[index] = std::move(fresh[index]);
  stage_ = Stage::returning;
}

void Move::complete_return() {
  begin_return();
  if (stage_ != Stage::returning) return;
  try {
    parcel_->complete();
  } catch (const std::exception&) {
    free_parts();
    throw;
  }
  stage_ = Stage::back;
}

}  // namespace comet
