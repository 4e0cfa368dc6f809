// The default method: it measures the noise that each place adds, and spends `gradient_noise` on bits.
#pragma once

#include <map>
#include <span>
#include <unordered_map>
#include <vector>

#include "policy/allocation.hpp"
#include "policy/method.hpp"

namespace comet {

class Auto final : public Strategy {
 public:
  explicit Auto(double gradient_noise) : budget_(gradient_noise) {}

  [[nodiscard]] Proposal propose(const Request& request) const override;
  [[nodiscard]] Needs needs() const override;
  [[nodiscard]] bool pays(const Trade& trade) const override;
  Finding learn(const Sample& sample) override;
  bool tighten() override;
  void forget(PlaceId place) override { places_.erase(place); }
  [[nodiscard]] std::map<std::string, double> figures(PlaceId place) const override;

 private:
  struct Learnt {
    double bound = 0;
    double sensitivity = 0;  ///< The noise that it would add at a bound of 1.
    bool safe = true;        ///< Whether even the lowest bound fits.
    bool swamps = false;     ///< Whether its noise was too large to scale from.
    double usual_bound = 0;  ///< Before any sample of unusual values lowered it.
    double values = 0;       ///< Those that a tighter bound costs bits for.
    /// The sensitivity that would give it its highest bound. With less than this, it is no cheaper.
    double least_sensitivity = 0;
  };

  /// The share of its allowance that a weight matrix should have under the bounds of that sample.
  struct ExpectedLoad {
    double load = 0;
    std::uint64_t sample = 0;
  };

  struct Probes;
  struct MatrixBudget;

  /// The highest bound that this sample may give a place, whose bound may grow by the factor `loosening`.
  [[nodiscard]] double reach_of(const Sample& sample, PlaceId place, double loosening) const;
  /// The share of the whole budget that the last sample foretold for this one's bounds.
  [[nodiscard]] double expected_load(const Sample& sample) const;
  /// One for each weight matrix that is large and noisy enough to be protected on its own.
  [[nodiscard]] std::vector<MatrixBudget> matrix_budgets(const Sample& sample, const Probes& probes) const;
  /// `gradient_noise` itself, over all parameters.
  [[nodiscard]] Budget whole_budget(const Sample& sample, const Probes& probes) const;
  /// For the next sample to be compared with.
  void remember_loads(std::span<const MatrixBudget> matrices, std::span<const double> bounds);
  /// Makes `bounds` the places' own.
  Finding adopt(const Sample& sample, const Probes& probes, std::span<const double> bounds);

  double budget_;
  std::uint64_t samples_ = 0;
  std::unordered_map<PlaceId, Learnt> places_;
  std::map<std::uint64_t, ExpectedLoad> matrices_;
};

}  // namespace comet
