#include "interposer/torch/hooks/pack.hpp"

#include <algorithm>
#include <optional>
#include <utility>

#include "interposer/torch/hooks/absence.hpp"
#include "interposer/torch/hooks/fitting.hpp"
#include "interposer/torch/hooks/labels.hpp"
#include "interposer/torch/hooks/tap.hpp"
#include "interposer/torch/memory/footprint.hpp"
#include "interposer/torch/pytorch/unseen.hpp"
#include "interposer/torch/recipes/planning.hpp"
#include "interposer/torch/sampling/earliest_layer.hpp"
#include "policy/graph/weights.hpp"
#include "policy/recipes/recipe.hpp"

namespace comet::pytorch {
namespace {

bool is_parameter(const Object& tensor) {
  return tensor.inherits(internals().parameter_class) ||
         (tensor.attr("is_leaf"_name).as<bool>() && tensor.attr("requires_grad"_name).as<bool>());
}

/// As PyTorch holds it, with its type and attributes. For what will never be stored, and leads back to no
/// node.
Object hold_original(const Object& tensor) {
  Object packed = Saved::Class::create(tensor, version_of(tensor));
  Saved::Class::get(packed).is_original = true;
  return packed;
}

/// The node that computed a tensor, if any did.
struct Producer {
  explicit Producer(const Object& tensor) : node(tensor.attr("grad_fn"_name)), input(input_from(node)) {}

  [[nodiscard]] bool is(NodeNumber number) const { return !node.is_none() && input.node == number; }

  Object node;
  Input input;
};

void remember_original(Saved& saved, const Object& tensor) {
  saved.weak_original = Object::own(PyWeakref_NewRef(tensor.get(), nullptr));
}

/// Finds where it is saved, and tells the core of the nodes that have been completed since the last such
/// save.
void follow_in_graph(Saved& saved, const Object& tensor, Storage& storage, std::size_t size,
                     const Producer& producer) {
  Tap& shared = tap();
  ThreadState& thread = this_thread();
  const Object frame = current_frame();
  const Caller caller = shared.stack.caller_of(frame);
  saved.save.site = &shared.stack.locate(frame);
  storage.add(saved, size);
  thread.awaits_graph = true;
  saved.is_constant = producer.node.is_none();
  saved.save.is_large_activation = !saved.is_constant && size >= shared.core.settings().min_tensor_size;
  if (caller.saver == Saver::node) thread.step.expect_label(saved.node, saved.save, producer.input);

  // Reading `grad_fn` makes a new node for a view whose base has changed.
  const NodeNumber next = producer.input.node > saved.node ? internals().next_node_number() : saved.node + 1;
  const NodeNumber first_incomplete = caller.has_node ? saved.node : next;
  extend_graph(producer.node, producer.input, first_incomplete, next);
  saved.is_weight = is_made_of_weights(thread.step.graph(), producer.input);
  if (caller.saver == Saver::reentrant_checkpoint) expect_saves_in_backward();
  thread.checkpoints.note_save(caller.saver, first_incomplete);
  if (caller.saver == Saver::node) {
    note_shortcut(saved, producer.node, producer.input);
    if (size >= smallest_recomputed) plan_for_input(saved, tensor, producer.input, frame);
  } else {
    const bool is_activation = !producer.node.is_none() && !saved.is_weight;
    thread.checkpoints.add_input(saved.save, caller.saver, is_activation, first_incomplete, next);
  }
}

void follow(Saved& saved, const Object& tensor, const Producer& producer) {
  if (tap().needs_context) tap().send_context();
  if (tap().running_passes > 0) expect_saves_in_backward();
  const auto storage = Storage::of(tensor.call("untyped_storage"_name));
  const std::size_t whole = storage->size();
  // A batch may be a slice of the whole data set. The core learns the true size if that is let go.
  const std::size_t size =
      producer.node.is_none() ? std::min(whole, tensor.attr("nbytes"_name).as<std::size_t>()) : whole;
  if (!this_thread().checkpoints.is_in_region() && !Core::Locked(tap().core).runtime().wants_label(whole)) {
    storage->add(saved, size);
    return;
  }
  follow_in_graph(saved, tensor, *storage, size, producer);
  // A node's own result gets its recipe only at the next save, and the sources must be exact until then.
  const bool may_need_sources = saved.is_result && (tap().may_recompute_blocks ||
                                                    NodeClass::of(producer.node).op->cost == Cost::moderate);
  const Wanted wanted =
      Core::Locked(tap().core).peak_watch().note_save(saved.save.handle, size, producer.is(saved.node));
  observe_memory_around(wanted, Actor::codec, [&] {
    if (!may_need_sources) offer_due();
    make_fit();
  });
}

Object pack_plain(const Object& tensor, NodeNumber saving_node) {
  const Producer producer(tensor);
  if (producer.node.is_none() && is_parameter(tensor)) return hold_original(tensor);
  // An in-place operator makes its node, and then one more as it copies the input that it saves.
  const bool is_copy = producer.is(saving_node) && producer.node.has_type(internals().clone_node_class);
  const NodeNumber node = is_copy ? saving_node - 1 : saving_node;
  const Object base = tensor.attr("_base"_name);
  const bool is_part_of_parameter = !base.is_none() && is_parameter(base);
  const bool is_input = !producer.is(node);
  if (is_input && is_part_of_parameter && base.attr("requires_grad"_name).as<bool>())
    return hold_original(tensor);

  // An output that held itself would never be freed, so it is an alias that is held.
  Object packed = Saved::Class::create(tensor.call("detach"_name), version_of(tensor));
  Saved& saved = Saved::Class::get(packed);
  saved.node = node;
  if (is_input) remember_original(saved, tensor);
  if (is_input && tensor.attr("__dict__"_name).as<bool>()) {
    saved.tensor = tensor;  // Its attributes would die with it.
  } else if (!is_part_of_parameter && tap().is_active()) {
    tap().run_guarded([&] { follow(saved, tensor, producer); });
  }
  return packed;
}

Object with_frozen_bias(Object packed, const Object& tensor) {
  if (tap().may_recompute_blocks) note_frozen_bias(Saved::Class::get(packed), tensor);
  return packed;
}

/// For a subclass or under a tracer, which must see the `detach`.
Object pack_visibly(const Object& tensor, NodeNumber saving_node, bool is_traced) {
  Object packed = Saved::Class::create(tensor.call("detach"_name), std::nullopt);
  if (is_traced) return packed;
  const Unseen unseen;
  Saved& saved = Saved::Class::get(packed);
  saved.version = version_of(saved.tensor);
  if (!Producer(tensor).is(saving_node)) remember_original(saved, tensor);
  return packed;
}

std::vector<Object> store_in_core(Object tensor, CallSite& site, std::span<const KnownReader> readers) {
  if (tap().needs_context) tap().send_context();
  const auto size = tensor.attr("nbytes"_name).as<std::size_t>();
  const bool is_slice = tensor.call("storage_offset"_name).as<bool>() ||
                        tensor.call("untyped_storage"_name).call("nbytes"_name).as<std::size_t>() != size;
  if (is_slice) tensor = tensor.call("clone"_name);  // The core stores whole storages.
  const auto storage =
      std::make_shared<Storage>(tensor.call("new_empty"_name, 0).call("untyped_storage"_name));
  std::vector<Object> views;
  for (const auto& [op, reader, field] : readers) {
    Saved& view =
        Saved::Class::get(views.emplace_back(Saved::Class::create(tensor.call("detach"_name), std::nullopt)));
    view.save.site = &site;
    storage->add(view, size);
    tap().sites.label(view.save.handle, site, site.field(op, field), reader);
  }
  const Handle handle = Saved::Class::get(views.at(0)).save.handle;
  const Wanted wanted = Core::Locked(tap().core).peak_watch().note_save(handle, size, true);
  observe_memory(wanted);
  storage->take_values_from(tensor.call("untyped_storage"_name));
  return views;
}

}  // namespace

Object pack(const Object& tensor) {
  if (!internals().shows_packed_objects) note_saving_node(internals().next_node_number() - 1);
  if (tensor.has_type(internals().parameter_class)) {
    const Unwatched unwatched(tensor);
    return with_frozen_bias(hold_original(tensor), tensor);
  }
  const NodeNumber saving_node = internals().next_node_number() - 1;
  bool is_traced = false;
  {
    const Unseen unseen(tensor);
    is_traced = unseen.is_traced();
    if (!is_traced && internals().is_plain(tensor))
      return with_frozen_bias(pack_plain(tensor, saving_node), tensor);
    if (!is_traced && tensor.attr("is_leaf"_name).as<bool>()) return hold_original(tensor);
  }
  return pack_visibly(tensor, saving_node, is_traced);
}

std::vector<Object> store_now(const Object& tensor, CallSite& site, std::span<const KnownReader> readers) {
  std::vector<Object> views;
  if (tap().is_working && this_thread().pauses == 0) {
    tap().run_guarded([&] {
      views = store_in_core(tensor, site, readers);
      make_fit();
    });
  }
  if (views.empty())
    views.push_back(Saved::Class::create(tensor.call("detach"_name).call("clone"_name), std::nullopt));
  return views;
}

}  // namespace comet::pytorch
