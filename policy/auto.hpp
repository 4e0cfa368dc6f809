// The default method: it measures the noise that each place adds, and spends `gradient_noise` on bits.
#pragma once

#include <map>
#include <span>
#include <vector>

#include "policy/method.hpp"

namespace comet {

class Auto final : public Strategy {
 public:
  explicit Auto(double gradient_noise) : budget_(gradient_noise) {}

  [[nodiscard]] Proposal propose(const Request& request) const override;
  [[nodiscard]] Needs needs() const override;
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
  };

  /// The share of its allowance that a weight matrix should have under the bounds of that sample.
  struct Expected {
    double load = 0;
    std::uint64_t sample = 0;
  };

  struct Probes;

  /// The share of the whole budget that the last sample foretold for this one's bounds.
  [[nodiscard]] double expected_load(const Sample& sample) const;
  /// The new bound of each claim. Fills in each one's `sensitivity`.
  std::vector<double> allocate_for(const Sample& sample, const Probes& probes, double variance,
                                   std::span<double> sensitivity);

  double budget_;
  std::uint64_t samples_ = 0;
  std::map<PlaceId, Learnt> places_;
  std::map<std::uint64_t, Expected> matrices_;
};

}  // namespace comet
