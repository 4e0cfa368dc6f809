#include "interposer/torch/compiled/packed.hpp"

#include <cstdint>
#include <mutex>
#include <stdexcept>
#include <string>
#include <tuple>
#include <unordered_map>
#include <utility>
#include <vector>

#include "interposer/torch/hooks/pack.hpp"
#include "interposer/torch/hooks/tap.hpp"
#include "interposer/torch/memory/footprint.hpp"
#include "policy/graph/readers.hpp"

namespace comet::pytorch {
namespace {

/// One `pack` of a forward graph.
struct Slot {
  CallSite* site;
  std::vector<KnownReader> readers;
};

struct Packed;

// Each that is alive, by the number in its handle. The GIL guards both, and the map is never destroyed.
auto& packed_by_number = *new std::unordered_map<std::int64_t, Packed*>;
std::int64_t last_number = 0;

struct Packed {
  using Class = python::Class<Packed>;

  explicit Packed(std::vector<Object> saved) : views(std::move(saved)) { packed_by_number[number] = this; }
  ~Packed() { packed_by_number.erase(number); }
  Packed(const Packed&) = delete;
  Packed& operator=(const Packed&) = delete;

  const std::int64_t number = ++last_number;
  std::vector<Object> views;  ///< A `Saved` for each reader, until the last backward pass takes it.
};

Object add_slot(const std::string& module, const std::string& source,
                const std::vector<std::tuple<std::string, std::string>>& named_readers) {
  std::vector<KnownReader> readers;
  for (const auto& [op, role] : named_readers) {
    readers.push_back({op, {.role = role_named(role).value(), .interval = above_zero}});
  }
  const std::lock_guard guard(tap().lock);
  return python::Class<Slot>::create(Slot{&tap().sites.add(module, source), std::move(readers)});
}

/// `tensor` is Inductor's, and is not referred to once this returns.
Object store(Slot& slot, const Object& tensor) {
  return Packed::Class::create(store_now(tensor, *slot.site, slot.readers));
}

std::int64_t number_of_packed(Packed& packed) { return packed.number; }

Object find_packed(std::int64_t number) {
  const auto found = packed_by_number.find(number);
  if (found == packed_by_number.end()) {
    throw std::runtime_error("a saved-tensor hook changed an integer that a compiled graph saved");
  }
  return Packed::Class::holder_of(*found->second);
}

Object first_view(Packed& packed) {
  if (packed.views.empty()) {
    throw std::runtime_error("backward ran through a compiled graph twice without retain_graph");
  }
  return packed.views.front();
}

struct Values {
  Object tensor;
  bool is_new;  ///< Whether they were restored into memory of their own.
};

Values values_of(Packed& packed) {
  const Object view = first_view(packed);
  const Saved& saved = Saved::Class::get(view);
  const std::lock_guard guard(tap().lock);
  const Wanted wanted = Core::Locked(tap().core).peak_watch().note_read(saved.save.handle);
  observe_memory(wanted);
  if (!saved.storage || saved.storage->memory()) return {saved.tensor.call("detach"_name), false};
  return {saved.layout.view_of(saved.storage->restore_copy(), saved.storage->device().object()), true};
}

/// Its values, which must not be overwritten.
Object read(Packed& packed) { return values_of(packed).tensor; }

/// Its values, in memory that the caller may overwrite.
Object take(Packed& packed, bool is_last) {
  const auto [tensor, is_new] = values_of(packed);
  if (is_last) std::exchange(packed.views, {});  // Freeing a view can let another thread run.
  return is_new || is_last ? tensor : tensor.call("clone"_name);
}

Object call_unlocked(const Object& function) {
  const TapLock::Released unlocked(tap().lock);
  return function();
}

}  // namespace

Object make_packed(std::vector<Object> views) { return Packed::Class::create(std::move(views)); }

void define_packed_tensors(const python::Module& module) {
  module.define_class<Slot>("Slot").method<&store>("store");
  module.define_class<Packed>("Packed")
      .property<&number_of_packed>("number")
      .property<&first_view>("saved")
      .method<&read>("read")
      .method<&take>("take");
  module.define<&add_slot>("add_slot");
  module.define<&find_packed>("find_packed");
  module.define<&call_unlocked>("call_unlocked");
}

}  // namespace comet::pytorch
