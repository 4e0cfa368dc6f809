// The interface that each way of choosing bounds implements.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "codec/spec.hpp"
#include "config/settings.hpp"
#include "policy/place.hpp"
#include "policy/sample.hpp"

namespace comet {

/// A floating-point tensor whose readers all use its values, and are not known to need every bit.
struct Request {
  std::uint64_t count = 0;
  std::span<const Reader> readers;  ///< Never empty. The first one's place answers for the tensor.
  bool fixed_rate = false;          ///< Whether a relative bound will become a width.
  bool holds_tokens = false;        ///< Whether its rows may differ widely in size, and each matters alike.
  double margin = 1;  ///< Above 1, its place has left the range that was sampled: see policy/drift.hpp.
};

/// The caller fills in each spec's type, seed, width and `keep_positive`.
struct Proposal {
  Spec spec;                  ///< Exact unless set.
  std::optional<Spec> probe;  ///< Asks for samples of this tensor; its error is the one that they measure.
  double highest_bound = 0;   ///< That these readers may ever get.
  double swing = 1;           ///< How much more noise than a sample shows is to be planned for.
  std::shared_ptr<const std::vector<float>> channel_bounds;  ///< What `spec.channels` points into.
  Ladder ladder;                                             ///< The bounds that `probe` can have.
  bool is_provisional = false;   ///< Whether `spec` is far finer than the next sample is likely to make it.
  bool starts_cautious = false;  ///< Whether its first bound allows for outliers that it may not have.
};

/// What a method needs from backward passes, and how often. Intervals count the steps that use a place.
struct Needs {
  bool layers = false;  ///< LayerSamples.
  bool noise = false;   ///< Probes, carried on to the parameters.
  double growth = 2;    ///< Of the step count, from one sample to the next.
  std::uint64_t longest_interval = UINT64_MAX;
};

/// What a method made of a sample.
struct Finding {
  std::optional<double> measured_noise, planned_noise;
  bool over_budget = false;
  bool is_provisional = false;  ///< Whether a place is stored far finer until it is measured again.
};

/// A recipe for the tensors of one place, from those of another.
struct Trade {
  PlaceId result = nowhere, source = nowhere;
  std::uint64_t result_count = 0, source_count = 0;  ///< The values in a tensor of each.
  double amplification = 1;                          ///< Of the source's relative error.
};

class Strategy {
 public:
  virtual ~Strategy() = default;
  [[nodiscard]] virtual Proposal propose(const Request& request) const = 0;
  [[nodiscard]] virtual Needs needs() const { return {}; }
  /// Whether an optional recipe would leave fewer bits than storing its result, at the same noise.
  [[nodiscard]] virtual bool pays(const Trade& /*trade*/) const { return true; }
  /// The next backward pass that uses this place will be sampled.
  virtual void prepare(PlaceId /*place*/) {}
  virtual Finding learn(const Sample& /*sample*/) { return {}; }
  /// A gradient was not finite. Returns whether any bound changed.
  virtual bool tighten() { return false; }
  /// The place now belongs to another model.
  virtual void forget(PlaceId /*place*/) {}
  /// For the report.
  [[nodiscard]] virtual std::map<std::string, double> figures(PlaceId /*place*/) const { return {}; }
};

/// The error-bounded encoding that `use` asks for, or the exact one.
Spec spec_for(const Treatment& use);

/// Makes a bounded spec SZ's, for a tensor that is laid out as this reader says.
void predict_along_rows(Spec& spec, const Reader& reader);

/// For a place with no samples yet: the first step must fit in memory too.
Proposal cautious_proposal();
inline constexpr double cautious_bound = 0.125;

inline bool is_checkpoint(const Reader& reader) {
  return reader.role == Role::checkpoint || reader.role == Role::checkpoint_kinked;
}

/// Whether a reader is known to tolerate an error that does not shrink with the value.
inline bool bears_bound(const Reader& reader) {
  return reader.role != Role::unknown && reader.role != Role::pointwise && !is_checkpoint(reader);
}

/// A formula's result may be zero, infinite or NaN, as when a gradient vanishes.
inline bool is_usable_bound(double bound) { return bound > 1e-30 && bound < 1e30; }

std::unique_ptr<Strategy> make_strategy(const Settings& settings);

}  // namespace comet
