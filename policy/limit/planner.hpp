// Meets `memory_limit` and `memory_budget`: it says which means of saving memory to use, and when to stop.
//
// A tensor can be compressed or moved at any time, so that waits until there is no room. But it can get a
// recipe only as it is saved. So recipes are used from the start of a pass, for as long as the means that
// cost less would not do for the rest of it.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "config/settings.hpp"
#include "policy/limit/costs.hpp"
#include "policy/limit/forecast.hpp"
#include "policy/limit/headroom.hpp"
#include "policy/recipes/recipe.hpp"

namespace comet {

class Planner {
 public:
  /// A share is one of `capacity`.
  Planner(const Settings& settings, std::uint64_t capacity);

  /// The job turns out to run on a device of this size.
  void set_capacity(std::uint64_t capacity);
  /// Whether tensors are spared until there is no room.
  [[nodiscard]] bool is_active() const { return budget_ > 0 || headroom_; }
  /// In bytes; 0 if there is none.
  [[nodiscard]] std::uint64_t budget() const { return budget_; }
  /// Null if there is no limit.
  [[nodiscard]] Headroom* headroom() { return headroom_ ? &*headroom_ : nullptr; }
  [[nodiscard]] Costs& costs() { return costs_; }

  /// `holdings` include a new tensor of `size`. `can_move` says whether the next tier has room.
  void note_saved(std::uint64_t size, const Holdings& holdings, bool can_move);
  void note_usage(const Usage& usage, const Holdings& holdings);
  /// This means has left so many bytes of a tensor.
  void note_shrunk(Means means, std::uint64_t size, std::uint64_t left);
  void begin_backward(const Holdings& holdings);
  void end_backward();

  /// For the tensors that are being saved now.
  [[nodiscard]] Reach reach() const { return reach_; }
  /// The means to use now on tensors that have been saved, best first. Empty while there is room.
  std::vector<Means> relief(const Holdings& holdings, bool can_move);

 private:
  [[nodiscard]] bool is_available(Means means, bool can_move) const;
  /// Whether the pass would end with more than `allowance`, if it used only what is ranked before `recipes`.
  [[nodiscard]] bool needs(Means recipes, const Ranking& ranking, std::uint64_t allowance,
                           const Holdings& holdings, bool can_move) const;
  [[nodiscard]] Reach reach_to_fit(const Holdings& holdings, bool can_move) const;
  /// Under a limit: whether one block's tensors would take more than all that it spares from being stored.
  [[nodiscard]] bool would_blocks_raise_peak(const Holdings& holdings) const;

  const Settings& settings_;
  std::uint64_t budget_ = 0;
  bool has_passed_budget_ = false;
  std::optional<Headroom> headroom_;
  Costs costs_;
  Forecast forecast_;
  Rate left_by_exact_coding_, left_by_lossy_coding_, taken_by_cheap_recipes_;
  bool is_in_backward_ = false, is_first_pass_ = true;
  Reach reach_;
};

}  // namespace comet
