// A program whose tensors move, and that checks all that comes back.
#pragma once

#include <gtest/gtest.h>

#include <map>
#include <optional>

#include "tests/runtime/program.hpp"
#include "tests/runtime/rig.hpp"

namespace comet::test {

inline Settings moving_settings(const std::string& offload_dir) {
  Settings settings = fixed_settings();
  settings.fixed.bound = 1.0 / 1024;  // A part of under a page would not move.
  settings.offload = Offload::always;
  settings.offload_dir = offload_dir;
  return settings;
}

/// Its tensors are by turns lossy, and exact with values that do not shrink.
class MovingJob {
 public:
  static constexpr std::size_t count = 8 * tile_values, size = 4 * count;

  MovingJob(Rig& rig, Device& device, Settings settings) : program(&device, std::move(settings)), rig_(rig) {}

  void forward(std::size_t tensors) {
    for (std::size_t index = 0; index < tensors; ++index) {
      const Role role = index % 2 == 0 ? Role::convolution : Role::delicate;
      if (index == places_.size()) places_.push_back(program.policy.add({.role = role}));
      const Handle handle = runtime.save(0, floats_view(size));
      runtime.label(handle, {places_[index], role});
      const Bytes values = bytes_of(rectified(count, handle.tensor, 1.5F));
      saved_.push_back({handle, values, std::make_unique<Tensor>(rig_, values)});
      offer(saved_.back());
      while (const TensorId victim = runtime.victim()) {
        Saved& saved =
            *std::ranges::find(saved_, victim, [](const Saved& each) { return each.handle.tensor; });
        if (!saved.memory) restore(saved);
        offer(saved);
      }
    }
  }

  void read(std::size_t index) {
    Saved& saved = saved_.at(index);
    const Record& record = program.record(saved.handle);
    if (!saved.memory) restore(saved);
    const bool is_stored = record.stored() != nullptr;
    EXPECT_TRUE(saved.memory->read() ==
                (is_stored ? reference(record.choice.spec, saved.values) : saved.values));
    runtime.note_read(saved.handle, Asker::its_node);
    offer(saved);
  }

  void backward(const std::vector<std::size_t>& order) {
    runtime.begin_backward();
    for (const std::size_t index : order) read(index);
    for (const Saved& each : std::exchange(saved_, {})) runtime.forget(each.handle);
    runtime.end_backward();
  }

  [[nodiscard]] std::optional<Move::Stage> stage_of(std::size_t index) const {
    const Move* move = program.record(saved_.at(index).handle).move();
    return move != nullptr ? std::optional(move->stage()) : std::nullopt;
  }

  Program program;
  Runtime& runtime = program.runtime;

 private:
  struct Saved {
    Handle handle;
    Bytes values;
    std::unique_ptr<Tensor> memory;
  };

  void offer(Saved& saved) {
    if (runtime.idle(saved.handle.tensor, saved.memory->buffer(), true) == Verdict::release)
      saved.memory.reset();
  }

  void restore(Saved& saved) {
    auto memory = std::make_unique<Tensor>(rig_, size);
    runtime.restore(saved.handle.tensor, memory->buffer());
    saved.memory = std::move(memory);
  }

  Rig& rig_;
  std::vector<PlaceId> places_;
  std::vector<Saved> saved_;
};

}  // namespace comet::test
