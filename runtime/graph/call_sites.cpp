#include "runtime/graph/call_sites.hpp"

#include <algorithm>

namespace comet {
namespace {

// These bound the bookkeeping of a program that never repeats itself.
constexpr std::size_t most_places = std::size_t{1} << 17;
constexpr std::size_t most_awaited_regions = 4096;

// Models of one structure that are alive together, such as twin critics, are told apart up to this number.
// Beyond it they are taken for copies that the script, or the garbage collector, has not let go of.
constexpr std::size_t most_alike = 4;
// A module that is replaced within this many steps was a working copy, or else a very short experiment.
constexpr std::uint64_t short_life = 64;
// After this many such modules in a row they are working copies, and what was learnt holds for the next.
constexpr std::uint64_t short_lives_of_copies = 3;

}  // namespace

CallSite::Field& CallSite::field(std::string_view op, std::string_view name) {
  for (Field& known : fields) {
    if (known.name == name && known.op == op) return known;
  }
  return fields.emplace_back(Field{std::string(op), std::string(name)});
}

Trust& CallSite::trust_in(std::uint64_t signature) {
  const auto known = std::ranges::find(recipes, signature, &Trust::signature);
  return known != recipes.end() ? *known : recipes.emplace_back(signature);
}

ModelId CallSites::model_for(std::uint64_t structure, const std::function<bool(ModelId)>& is_alive) {
  std::vector<ModelId>& alike = by_structure_[structure];
  if (const auto vacant = std::ranges::find_if_not(alike, is_alive); vacant != alike.end()) {
    hand_on(models_[*vacant]);
    return *vacant;
  }
  if (alike.size() < most_alike) {
    models_.push_back({.owned_since = Core::Locked(core_).runtime().ledger().totals().steps});
    alike.push_back(models_.size() - 1);
  }
  return alike.back();
}

void CallSites::hand_on(Model& model) {
  const Core::Locked core(core_);
  const std::uint64_t step = core.runtime().ledger().totals().steps;
  const bool was_short_lived = step < std::exchange(model.owned_since, step) + short_life;
  model.short_lived_owners = was_short_lived ? model.short_lived_owners + 1 : 0;
  if (model.short_lived_owners >= short_lives_of_copies) return;
  for (const auto& [key, site] : model.sites) {
    for (Trust& trust : site->recipes) trust = Trust(trust.signature());
    for (CallSite::Field& field : site->fields) {
      field.has_been_checked = false;
      field.values = {};
      for (const auto& [role, place] : field.places) core.sampler().forget(place);
    }
  }
}

CallSite* CallSites::find(ModelId model, std::uint64_t key) const {
  const auto& sites = models_[model].sites;
  const auto found = sites.find(key);
  return found == sites.end() ? nullptr : found->second;
}

CallSite& CallSites::add(ModelId model, std::uint64_t key, std::string module, std::string source) {
  CallSite& site = add(std::move(module), std::move(source));
  if (&site != &overflow_) models_[model].sites.emplace(key, &site);
  return site;
}

CallSite& CallSites::add(std::string module, std::string source) {
  if (sites_.size() >= most_places) return overflow_;
  return sites_.emplace_back(CallSite{std::move(module), std::move(source)});
}

PlaceId CallSites::place_of(const Core::Locked& core, const CallSite& site, CallSite::Field& field,
                            Role role) {
  for (const auto& [known_role, place] : field.places) {
    if (known_role == role) return place;
  }
  if (&site == &overflow_ || place_count_ >= most_places) {
    core.report().warn("places", "the program saves tensors in too many places; new ones are kept exactly");
    return nowhere;
  }
  ++place_count_;
  const PlaceId place = core.policy().add({site.module, site.source, field.op, field.name, role});
  field.places.emplace_back(role, place);
  return place;
}

void CallSites::label(Handle handle, CallSite& site, CallSite::Field& field, Reader reader) {
  const Core::Locked core(core_);
  for (const PlaceId place : core.policy().take_departed()) departed_.insert(place);
  if (!core.runtime().has_reader(handle)) return;
  reader.place = place_of(core, site, field, reader.role);
  if (reader.place == nowhere) reader.role = Role::opaque;
  core.runtime().label(handle, reader);
}

void CallSites::check_departed_again() {
  if (departed_.empty()) return;
  for (CallSite& site : sites_) {
    for (CallSite::Field& field : site.fields) {
      for (const auto& [role, place] : field.places) field.has_been_checked &= !departed_.contains(place);
    }
  }
  departed_.clear();
}

void CallSites::await_region(NodeNumber checkpoint, CallSite& site) {
  if (awaiting_.size() >= most_awaited_regions) awaiting_.erase(awaiting_.begin());
  awaiting_[checkpoint].insert(&site);
}

std::set<CallSite*> CallSites::take_awaiting(NodeNumber checkpoint) {
  auto entry = awaiting_.extract(checkpoint);
  return entry ? std::move(entry.mapped()) : std::set<CallSite*>{};
}

}  // namespace comet
