#include "policy/limit/planner.hpp"

#include <algorithm>

namespace comet {
namespace {

// A budget promises exact gradients for as long as exact encodings will do, whatever they cost.
constexpr Ranking ranking_under_budget{Means::cheap_recipe, Means::exact_coding, Means::lossy_coding,
                                       Means::moving, Means::costly_recipe};
// The share of a tensor that a lossy encoding is taken to leave, until that has been measured.
constexpr double usually_left_by_lossy_coding = 0.25;
// Recipes that are in use stay so until this share of the allowance would do, so that they end only once.
constexpr double share_to_stop_at = 0.9;
// While a block runs, and is proved, it holds about this many of its largest tensor: twice as many as a chain
// of layers does whose tensors are stored as they come.
constexpr std::uint64_t tensors_in_block = 10;

}  // namespace

Planner::Planner(const Settings& settings, std::uint64_t capacity)
    : settings_(settings), reach_(farthest_reach(settings)) {
  set_capacity(capacity);
  if (is_active() && settings.recompute != Recompute::all) reach_ = Reach::none;
}

void Planner::set_capacity(std::uint64_t capacity) {
  if (settings_.method == Method::observe) return;
  if (settings_.memory_budget.is_set())
    budget_ = std::max<std::uint64_t>(settings_.memory_budget.on(capacity), 1);
  if (settings_.memory_limit.is_set()) headroom_.emplace(settings_.memory_limit.on(capacity));
}

bool Planner::is_available(Means means, bool can_move) const {
  if (means == Means::lossy_coding) return settings_.method != Method::lossless;
  return means == Means::moving ? can_move : means == Means::exact_coding;
}

bool Planner::needs(Means recipes, const Ranking& ranking, std::uint64_t allowance, const Holdings& holdings,
                    bool can_move) const {
  double left = 1;
  for (const auto* means = ranking.begin(); *means != recipes; ++means) {
    if (!is_available(*means, can_move)) continue;
    if (*means == Means::moving) return false;
    left = std::min(left, *means == Means::exact_coding
                              ? left_by_exact_coding_.value().value_or(1)
                              : left_by_lossy_coding_.value().value_or(usually_left_by_lossy_coding));
  }
  const bool is_costly = recipes == Means::costly_recipe;
  auto to_come = static_cast<double>(forecast_.total() - holdings.plain + holdings.held - holdings.resting);
  if (is_costly) to_come *= 1 - taken_by_cheap_recipes_.value().value_or(0);
  const double at_end = static_cast<double>(holdings.resting - holdings.spared) +
                        left * (static_cast<double>(holdings.spared) + to_come);
  const bool is_in_use = reach_ >= (is_costly ? Reach::blocks : Reach::cheap);
  return at_end > (is_in_use ? share_to_stop_at : 1) * static_cast<double>(allowance);
}

bool Planner::would_blocks_raise_peak(const Holdings& holdings) const {
  const std::uint64_t block = tensors_in_block * headroom_->largest_tensor();
  if (!is_available(Means::lossy_coding, false) || block <= headroom_->room().value_or(UINT64_MAX))
    return false;
  const auto total = static_cast<double>(is_first_pass_ ? holdings.plain : forecast_.total());
  const double stored = total * left_by_lossy_coding_.value().value_or(usually_left_by_lossy_coding);
  return stored < static_cast<double>(block) / 2;
}

Reach Planner::reach_to_fit(const Holdings& holdings, bool can_move) const {
  if (has_passed_budget_ && needs(Means::costly_recipe, ranking_under_budget, budget_, holdings, can_move))
    return Reach::blocks;
  const Reach least = has_passed_budget_ ? Reach::cheap : Reach::none;
  if (!headroom_) return least;
  const std::uint64_t allowance = headroom_->allowance(forecast_.total());
  const Reach farthest = would_blocks_raise_peak(holdings) ? Reach::cheap : Reach::blocks;
  // The first pass may go on for any length, and its time hardly counts.
  if (is_first_pass_) return holdings.plain > allowance ? farthest : least;
  const Ranking ranking = costs_.ranking(!headroom_->cannot_fit(forecast_.total()));
  if (needs(Means::costly_recipe, ranking, allowance, holdings, can_move)) return farthest;
  return needs(Means::cheap_recipe, ranking, allowance, holdings, can_move) ? Reach::cheap : least;
}

void Planner::note_saved(std::uint64_t size, const Holdings& holdings, bool can_move) {
  if (headroom_) headroom_->note_tensor(size);
  if (is_in_backward_) return;
  forecast_.note_saved(holdings);
  if (settings_.recompute == Recompute::automatic)
    reach_ = std::min(reach_to_fit(holdings, can_move), farthest_reach(settings_));
  if (reach_ != Reach::none) taken_by_cheap_recipes_.add(0, static_cast<double>(size));
}

void Planner::note_usage(const Usage& usage, const Holdings& holdings) {
  if (headroom_) headroom_->note_usage(usage, holdings, forecast_.total());
}

void Planner::note_shrunk(Means means, std::uint64_t size, std::uint64_t left) {
  if (means == Means::cheap_recipe)
    taken_by_cheap_recipes_.add(static_cast<double>(size - std::min(size, left)), 0);
  if (means != Means::exact_coding && means != Means::lossy_coding) return;
  (means == Means::exact_coding ? left_by_exact_coding_ : left_by_lossy_coding_)
      .add(static_cast<double>(left), static_cast<double>(size));
}

void Planner::begin_backward(const Holdings& holdings) {
  is_in_backward_ = true;
  forecast_.begin_backward(holdings);
  if (headroom_) headroom_->begin_backward(holdings);
}

void Planner::end_backward() {
  is_in_backward_ = is_first_pass_ = false;
  costs_.end_step();
  for (Rate* rate : {&left_by_exact_coding_, &left_by_lossy_coding_, &taken_by_cheap_recipes_})
    rate->end_step();
  if (headroom_) headroom_->end_backward();
}

std::vector<Means> Planner::relief(const Holdings& holdings, bool can_move) {
  const std::uint64_t total = forecast_.total();
  const bool is_over_budget = budget_ > 0 && holdings.held > budget_;
  has_passed_budget_ |= is_over_budget;
  const bool is_over_limit =
      headroom_ && (holdings.resting > headroom_->allowance(total) || headroom_->is_near(holdings));
  if (!is_over_budget && !is_over_limit) return {};
  // A job that may fit as it is loses nothing, unless it is about to pass the limit even so.
  const bool cannot_fit = is_over_limit && headroom_->cannot_fit(total);
  const bool may_lose = is_over_budget || cannot_fit || headroom_->is_reached(holdings);
  std::vector<Means> means;
  for (const Means each : is_over_budget ? ranking_under_budget : costs_.ranking(!cannot_fit)) {
    if (is_available(each, can_move) && (may_lose || each != Means::lossy_coding)) means.push_back(each);
  }
  return means;
}

}  // namespace comet
