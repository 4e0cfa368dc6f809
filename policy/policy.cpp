#include "policy/policy.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "codec/widths.hpp"
#include "policy/operators/operator.hpp"

namespace comet {
namespace {

constexpr float no_limit = std::numeric_limits<float>::quiet_NaN();
// A method's first guess at a bound can be several times too loose. This leaves a 64th of its noise, for 3
// bits.
constexpr float caution = 8;

bool matches(const std::optional<std::string>& pattern, const std::string& name) {
  return !pattern || fnmatch(pattern->c_str(), name.c_str(), 0) == 0;
}

bool matches(const Rule& rule, const Place& place) {
  return matches(rule.match.module, place.module) && matches(rule.match.op, place.op) &&
         matches(rule.match.field, place.field);
}

bool is_bound(const Treatment& use) {
  return use.kind == Treatment::Kind::relative_bound || use.kind == Treatment::Kind::absolute_bound;
}

/// Whether a rule's bound reaches a reader. A broad rule must not ruin what only looks like an activation.
bool takes_bound(Role role, const Match& match) {
  switch (role) {
    case Role::shape:
    case Role::interval:
    case Role::window_index:
    case Role::weight:
      return false;
    case Role::delicate:
    case Role::pointwise:
    case Role::checkpoint:
    case Role::checkpoint_kinked:
      return match.op.has_value();
    default:
      return true;
  }
}

bool same_limits(const Interval& a, const Interval& b) {
  const auto same = [](float x, float y) { return x == y || (std::isnan(x) && std::isnan(y)); };
  return same(a.low, b.low) && same(a.high, b.high);
}

/// The encoding that keeps the promises of both. Bounds of two kinds cannot be compared, so it may be exact.
Spec stricter(const Spec& ruled, const Spec& other) {
  if (other.encoding != Encoding::bounded || other.bound_kind != ruled.bound_kind ||
      !other.channels.bounds.empty())
    return {};
  return ruled.bound < other.bound ? ruled : other;
}

/// The published methods have codecs of their own, and an absolute bound or an exact copy has no fixed rate.
Format format_of(const Settings& settings) {
  switch (settings.method) {
    case Method::comet:
    case Method::acgc:
    case Method::gist:
      return Format::entropy;
    case Method::automatic:
    case Method::observe:
      return settings.format;
    default:
      const bool is_relative =
          settings.method == Method::fixed && settings.fixed.kind == Treatment::Kind::relative_bound;
      return is_relative || settings.format != Format::automatic ? settings.format : Format::entropy;
  }
}

}  // namespace

/// What a tensor's readers ask for, sorted by kind.
struct Policy::Demands {
  std::optional<Ground> exact;
  bool leave_alone = false;
  std::optional<PlaceId> place;  ///< Of the first reader that needs values, or else of the first.
  std::optional<Spec> ruled;
  std::optional<Interval> interval;
  std::optional<Window> window;
  std::vector<Reader> tolerant;

  void add_ruled(const Treatment& use) {
    leave_alone |= use.kind == Treatment::Kind::uncompressed;
    ruled = ruled && is_bound(use) ? stricter(spec_for(use), *ruled) : spec_for(use);
    if (ruled->encoding == Encoding::exact) exact = Ground::rule;
  }

  void add(const Reader& reader) {
    switch (reader.role) {
      case Role::shape:
        return;
      case Role::interval:
        if (interval && !same_limits(*interval, reader.interval)) exact = exact.value_or(Ground::reader);
        interval = reader.interval;
        return;
      case Role::window_index:
        window = reader.window;
        break;
      case Role::opaque:
        exact = exact.value_or(Ground::unknown_reader);
        break;
      case Role::delicate:
        exact = exact.value_or(Ground::reader);
        break;
      case Role::weight:
        exact = Ground::weight;
        break;
      default:
        tolerant.push_back(reader);
    }
    if (place.value_or(nowhere) == nowhere) place = reader.place;
  }
};

Policy::Policy(const Settings& settings)
    : format_(format_of(settings)), rules_(settings.rules), strategy_(make_strategy(settings)) {
  if (settings.method == Method::fixed && settings.fixed.kind == Treatment::Kind::uncompressed) {
    default_treatment_ = settings.fixed;
  }
  add({});
}

PlaceId Policy::add(Place place) {
  const auto rule = std::ranges::find_if(rules_, [&](const Rule& each) { return matches(each, place); });
  std::optional<Treatment> use = default_treatment_;
  if (rule != rules_.end()) {
    // A reader with no label could be anything, so no bound reaches it.
    const bool applies = !is_bound(rule->use) || (!places_.empty() && takes_bound(place.role, rule->match));
    use = applies ? std::optional(rule->use) : std::nullopt;
  }
  const bool multiplies_matrices = find_operator(Vocabulary::autograd, place.op).is(trait::bilinear) ||
                                   find_operator(Vocabulary::fx, place.op).is(trait::bilinear);
  places_.push_back({std::move(place), use, multiplies_matrices});
  return static_cast<PlaceId>(places_.size() - 1);
}

std::vector<std::size_t> Policy::unmatched_rules() const {
  std::vector<std::size_t> unmatched;
  for (std::size_t index = 0; index < rules_.size(); ++index) {
    const auto is_match = [&](const Entry& entry) { return matches(rules_[index], entry.place); };
    if (std::ranges::none_of(places_, is_match)) unmatched.push_back(index);
  }
  return unmatched;
}

Policy::Demands Policy::gather(std::span<const Reader> readers) const {
  Demands demands;
  for (const Reader& reader : readers) {
    const auto& use = places_.at(reader.place).use;
    // Window positions are exact already.
    if (use && !(use->kind == Treatment::Kind::exact && reader.role == Role::window_index)) {
      demands.add_ruled(*use);
      if (reader.may_test_signs) demands.add({.role = Role::interval});
      demands.place = demands.place.value_or(reader.place);
    } else {
      demands.add(reader);
    }
  }
  if (!demands.place && !readers.empty()) demands.place = readers.front().place;
  return demands;
}

/// Feature maps and attention's probabilities do not: their small values matter as little as they are small.
bool Policy::holds_tokens(std::span<const Reader> readers, std::span<const std::int64_t> shape) const {
  const bool is_matrix_or_sequences = shape.size() == 2 || shape.size() == 3;
  const bool is_square = shape.size() >= 2 && shape.back() == shape[shape.size() - 2];
  bool found = false;
  for (const Reader& reader : readers) {
    switch (reader.role) {
      case Role::convolution:
      case Role::batch_norm:
        return false;
      case Role::linear:
      case Role::attention:
        found = true;
        break;
      case Role::layer_norm:  // Group norm has this role too.
        found |= is_matrix_or_sequences || !is_square;
        break;
      default:
        found |= is_matrix_or_sequences && !places_.at(reader.place).multiplies_matrices;
    }
  }
  return found;
}

Choice Policy::for_values(const Demands& demands, const Request& request) const {
  if (demands.tolerant.empty()) return {{demands.ruled.value_or(Spec{})}, Ground::rule};
  Choice choice{strategy_->propose(request), Ground::method};
  if (demands.ruled) return {{stricter(*demands.ruled, choice.spec)}, Ground::rule};
  const auto is_unknown = [](const Reader& reader) {
    return reader.role == Role::unknown || reader.needs_sample;
  };
  if (choice.spec.encoding == Encoding::exact) {
    choice.ground =
        std::ranges::any_of(demands.tolerant, is_unknown) ? Ground::unknown_reader : Ground::reader;
  }
  return choice;
}

Choice Policy::for_demands(const Demands& demands, DType type, const Request& request) const {
  if (demands.exact) return {{}, *demands.exact};
  if (!is_float(type)) {
    if (!demands.window || type != DType::bits64) return {};
    return {{Spec{.encoding = Encoding::window_index, .window = *demands.window}}};
  }
  if (!demands.ruled && demands.tolerant.empty()) {
    // With no limits, every value is inside and decodes as 0: all that a reader of shapes needs.
    const Interval interval = demands.interval.value_or(Interval{no_limit, no_limit, 0, 0});
    return {{Spec{.encoding = Encoding::mask, .interval = interval}}};
  }
  // A lossy encoding keeps which values are positive, and no other comparison.
  if (demands.interval && !same_limits(*demands.interval, Interval{})) return {};
  return for_values(demands, request);
}

/// A reader with no known field is the script's own code, which may have packed other bytes in booleans.
bool Policy::are_booleans_known(std::span<const Reader> readers) const {
  return std::ranges::none_of(readers, [&](const Reader& reader) {
    return reader.role == Role::opaque && place(reader.place).field.empty();
  });
}

bool Policy::note_magnitudes(const Choice& choice, std::span<const Reader> readers,
                             const Magnitudes& tensor) {
  // Only `auto` answers a departure, and an error that is a share of each value has no range to leave.
  const bool may_depart = choice.spec.encoding == Encoding::bounded && strategy_->needs().noise;
  if (!drift_.note(choice.place, tensor, may_depart ? readers : std::span<const Reader>{})) return false;
  for (const Reader& reader : readers) note_departure(reader.place, drift_.margin(choice.place));
  return true;
}

void Policy::note_departure(PlaceId place, double margin) {
  const auto add_departed = [&](PlaceId id) {
    if (std::ranges::count(departed_, id) == 0) departed_.push_back(id);
  };
  add_departed(place);
  const Place& changed = this->place(place);
  if (changed.role != Role::attention) return;
  // The queries multiply the error of the keys, and the keys that of the queries.
  for (PlaceId id = 0; id < places_.size(); ++id) {
    const Place& other = places_[id].place;
    if (other.role != changed.role || other.module != changed.module || other.source != changed.source)
      continue;
    drift_.raise_margin(id, margin);
    add_departed(id);
  }
}

Choice Policy::choose_nothing(std::span<const Reader> readers) const {
  const Demands demands = gather(readers);
  Choice choice;
  choice.place = demands.place.value_or(nowhere);
  choice.leave_alone = demands.leave_alone;
  return choice;
}

Choice Policy::choose(DType type, std::uint64_t count, std::span<const Reader> readers, std::uint64_t seed,
                      Traits traits) const {
  const bool fixed_rate = format_ == Format::fixed_rate || (format_ == Format::automatic && traits.is_queued);
  const Demands demands = gather(readers);
  const bool packs_bits = fixed_rate && traits.is_boolean && !demands.ruled && are_booleans_known(readers);
  // A rule's bound follows a tile's RMS, and the method's must be comparable with it.
  const Request request{count, demands.tolerant, fixed_rate,
                        !demands.ruled && holds_tokens(demands.tolerant, traits.shape),
                        drift_.margin(demands.place.value_or(nowhere))};
  Choice choice =
      packs_bits ? Choice{{Spec{.encoding = Encoding::mask}}} : for_demands(demands, type, request);
  if (choice.probe && places_.at(demands.place.value_or(nowhere)).is_cautious) choice.spec.bound /= caution;
  const auto complete = [&](Spec& spec) {
    spec.type = type;
    spec.seed = seed;
    spec.keep_positive = demands.interval.has_value();
    if (fixed_rate) spec = at_fixed_rate(spec);
  };
  complete(choice.spec);
  if (choice.probe) {
    complete(*choice.probe);
    choice.probe->seed = ~seed;
  }
  choice.place = demands.place.value_or(nowhere);
  choice.leave_alone = demands.leave_alone;
  choice.would_wait = fixed_rate && traits.is_queued && choice.spec.encoding == Encoding::exact;
  return choice;
}

}  // namespace comet
