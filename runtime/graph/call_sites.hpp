// The points in a program at which tensors are saved, and what has been learnt at each.
//
// A training step repeats. So a tensor's place, role and hazards are worked out when its call site is new,
// and looked up from then on.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "policy/graph/graph.hpp"
#include "policy/graph/hazards.hpp"
#include "policy/graph/value_checks.hpp"
#include "policy/place.hpp"
#include "policy/recipes/trust.hpp"
#include "runtime/core.hpp"

namespace comet {

/// One route through the code to an operator, within one module. It knows nothing of shapes.
struct CallSite {
  /// One field of one operator. A single call, such as a layer's, can make several nodes.
  struct Field {
    std::string op, name;
    bool has_been_checked = false;          ///< For hazards in its values.
    ValueFinding values;                    ///< What they showed.
    Safeguard safeguard = Safeguard::none;  ///< What the nodes that follow it call for.
    std::vector<std::pair<Role, PlaceId>> places;
  };

  std::string module, source;
  /// Whether a pass with `create_graph` reads what it saves. No sample sees an error in the loss itself.
  bool feeds_loss = false;
  /// Of the inputs of a reentrant checkpoint, once backward has shown its region.
  std::optional<Role> checkpoint_role;
  std::deque<Field> fields;
  std::deque<Trust> recipes;  ///< Of the tensors that are first saved here.

  Field& field(std::string_view op, std::string_view name);
  Trust& trust_in(std::uint64_t signature);
};

/// An outermost module. It owns the call sites within it.
using ModelId = std::size_t;
inline constexpr ModelId outside_any_model = 0;

/// Not thread-safe. It takes the core's lock, so the caller must not hold that. Call sites are never
/// destroyed.
class CallSites {
 public:
  explicit CallSites(Core& core) : core_(core), models_(1) {}

  /// For an outermost module that has not run before. It carries on where an earlier one of the same
  /// `structure` left off, so a model that is copied or built anew in each step is still one model.
  ModelId model_for(std::uint64_t structure, const std::function<bool(ModelId)>& is_alive);

  /// `key` stands for a module's path within the model, and for a route through the code.
  [[nodiscard]] CallSite* find(ModelId model, std::uint64_t key) const;
  CallSite& add(ModelId model, std::uint64_t key, std::string module, std::string source);
  /// One that no key leads to.
  CallSite& add(std::string module, std::string source);

  /// Makes the place if it is new.
  PlaceId place_of(const Core::Locked& core, const CallSite& site, CallSite::Field& field, Role role);
  /// Gives `reader` its place, and labels the saved tensor with it, unless that has been freed.
  void label(Handle handle, CallSite& site, CallSite::Field& field, Reader reader);

  /// Has the next tensor of each place that has left its range checked for hazards, as its first one was.
  /// Not while a node is being labelled.
  void check_departed_again();

  /// A reentrant checkpoint shows its region only in backward, which may run on another thread.
  void await_region(NodeNumber checkpoint, CallSite& site);
  std::set<CallSite*> take_awaiting(NodeNumber checkpoint);

  [[nodiscard]] std::size_t place_count() const { return place_count_; }

 private:
  struct Model {
    std::unordered_map<std::uint64_t, CallSite*> sites;
    std::uint64_t owned_since = 0;         ///< The step in which its present module first ran.
    std::uint64_t short_lived_owners = 0;  ///< In a row.
  };

  void hand_on(Model& model);

  Core& core_;
  std::deque<CallSite> sites_;
  CallSite overflow_;  ///< Stands for every site beyond the limit.
  std::deque<Model> models_;
  std::map<std::uint64_t, std::vector<ModelId>> by_structure_;
  std::map<NodeNumber, std::set<CallSite*>> awaiting_;
  std::set<PlaceId> departed_;
  std::size_t place_count_ = 0;
};

}  // namespace comet
