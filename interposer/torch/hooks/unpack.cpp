#include "interposer/torch/hooks/unpack.hpp"

#include <algorithm>
#include <mutex>
#include <string>

#include "interposer/torch/backward.hpp"
#include "interposer/torch/hooks/fitting.hpp"
#include "interposer/torch/hooks/tap.hpp"
#include "interposer/torch/memory/footprint.hpp"
#include "interposer/torch/pytorch/unseen.hpp"
#include "interposer/torch/recipes/derivation.hpp"

namespace comet::pytorch {
namespace {

/// Notes what is unpacked for one caller.
struct Listener {
  Object frame;  ///< A checkpoint that the read sets off reads its own inputs, from other frames.
  bool only_peeks = false;
  std::vector<Object> heard;
};

thread_local Listener* listener = nullptr;
thread_local const StandIns* stand_ins = nullptr;

/// Makes one the thread's listener, for as long as it lives.
class Listening {
 public:
  explicit Listening(Listener& inner) : outer_(std::exchange(listener, &inner)) {}
  ~Listening() { listener = outer_; }
  Listening(const Listening&) = delete;
  Listening& operator=(const Listening&) = delete;

 private:
  Listener* outer_;
};

/// Ends a peek before PyTorch wraps a leaf in a new tensor, whose death would clear the leaf's hooks.
PyObject* end_of_peek() {
  static PyObject* const type = PyErr_NewException("comet_runtime.EndOfPeek", nullptr, nullptr);
  return type;
}

std::vector<Object> peek(const Object& node, const NodeClass::Field& field) {
  Listener peeking{.frame = current_frame(), .only_peeks = true};
  try {
    const Listening listening(peeking);
    static_cast<void>(node.attr({field.value_attribute.get()}));
  } catch (const python::Error& error) {
    if (!error.is(end_of_peek())) throw;
  }
  return std::move(peeking.heard);
}

/// Hooks turn off PyTorch's own check.
void check_version(const Saved& saved) {
  if (saved.is_unchanged()) return;
  const Object shape = saved.storage ? Object::from(saved.layout.shape) : saved.tensor.attr("shape"_name);
  const Unseen unseen;
  const Object message = tap().helpers.call("describe_change"_name, saved.tensor, shape, saved.version);
  throw python::Error(PyExc_RuntimeError, message.as<std::string>().c_str());
}

Asker asker_of(const Saved& saved) {
  if (stand_ins != nullptr) return Asker::its_node;
  const Object node = internals().current_node();
  if (node.is_none()) return internals().is_compiled_autograd() ? Asker::its_node : Asker::script;
  // On a GPU's thread of the engine, a node's own read has no caller.
  const Object caller = current_frame();
  const bool is_from_script =
      tap().running_passes > 0 && !caller.is_none() && !code_of(caller).is(internals().engine_call);
  return !is_from_script && number_of(node) == saved.node ? Asker::its_node : Asker::script;
}

[[noreturn]] void refuse_values(const Saved& saved) {
  const std::string message =
      "libcomet kept only what backward needs of this tensor, not its values. To read it, add to the "
      "policy's "
      "rules: {match: {module: '" +
      (saved.save.site != nullptr ? saved.save.site->module : "*") + "'}, use: exact}";
  throw python::Error(PyExc_RuntimeError, message.c_str());
}

bool is_too_small_to_store(const Storage& storage) {
  return Core::Locked(tap().core).runtime().records().at(storage.id()).reason() == Reason::small;
}

/// A node lays its result out as this tensor is. One value, repeated, passes for the usual layout.
Object stand_in_for_shape(const Saved& saved) {
  const Layout& layout = saved.layout;
  const Object nothing = saved.storage->device().nothing(*layout.type);
  if (!layout.is_row_major()) return nothing.call("new_empty_strided"_name, layout.shape, layout.strides);
  return nothing.call("new_zeros"_name, 1)
      .call("as_strided"_name, layout.shape, std::vector<std::int64_t>(layout.shape.size()));
}

/// Without `known_asker`, it finds out who asks.
Object read_followed(const Saved& saved, std::optional<Asker> known_asker = std::nullopt) {
  const Unseen unseen(saved.tensor);
  const std::lock_guard guard(tap().lock);
  const std::shared_ptr<Storage> storage = saved.storage;
  storage->streams().note_unpack();
  // A recipe's reads are part of libcomet's own work, which has its own two readings.
  const Wanted wanted =
      known_asker ? Wanted::nothing : Core::Locked(tap().core).peak_watch().note_read(saved.save.handle);
  observe_memory(wanted);
  if (Object original = saved.live_original()) return original;
  if (!storage->memory() && tap().is_working) offer_due();  // What an earlier node restored can go first.
  if (tap().core.settings().memory_limit.is_set() && tap().running_passes > 0 && tap().is_working)
    tap().run_guarded(make_fit);
  const Asker asker = known_asker ? *known_asker : asker_of(saved);
  if (!known_asker && asker == Asker::its_node && tap().running_passes == 0)
    note_unannounced_read(storage->id());
  const Need need = Core::Locked(tap().core).runtime().need(saved.save.handle, asker);
  if (need == Need::values_dropped) refuse_values(saved);
  if (!storage->memory() && asker == Asker::its_node && !internals().is_compiled_autograd() &&
      Core::Locked(tap().core).runtime().reads_only_shape(saved.save.handle)) {
    return stand_in_for_shape(saved);
  }
  if (need == Need::restore || !storage->memory()) storage->restore();
  Core::Locked(tap().core).runtime().note_read(saved.save.handle, asker);
  storage->streams().note_read(saved.tensor);
  Object alias =
      saved.tensor.call("detach"_name);  // The reader's own, which shows that the storage is in use.
  if (const std::shared_ptr<Derivation> derivation = storage->derivation()) derivation->end_trial(*storage);
  if (wanted != Wanted::nothing) observe_memory(Wanted::reading, Actor::codec);
  return alias;
}

/// An unpacked leaf shares the real one's accumulator, and may clear its hooks as it dies. A change of type
/// is the one thing that cuts the tie.
void disown_leaf(const Object& twin) {
  if (!internals().is_plain(twin)) return;
  const Object widest = internals().torch.attr("float64"_name);
  const Object other = twin.attr("dtype"_name).is(widest) ? internals().torch.attr("float32"_name) : widest;
  twin.set_attr("data"_name, empty_tensor(other, Object::from(std::string("cpu"))));
}

}  // namespace

StandIns::StandIns(std::vector<std::pair<const Saved*, Object>> tensors)
    : tensors_(std::move(tensors)), outer_(std::exchange(stand_ins, this)) {}

StandIns::~StandIns() { stand_ins = outer_; }

Object StandIns::find(const Saved& saved) const {
  const auto found = std::ranges::find(tensors_, &saved, &std::pair<const Saved*, Object>::first);
  return found == tensors_.end() ? Object() : found->second;
}

Object unpack(Saved& saved) {
  if (listener != nullptr && listener->frame.is(current_frame())) {
    listener->heard.push_back(Saved::Class::holder_of(saved));
    if (listener->only_peeks && saved.is_original) throw python::Error(end_of_peek(), "");
    if (listener->only_peeks) return saved.tensor;
  }
  if (Object stand_in = stand_ins != nullptr ? stand_ins->find(saved) : Object()) return stand_in;
  if (saved.replacement) return saved.replacement();
  if (!saved.version) return saved.tensor;
  const Unwatched unwatched(saved.tensor);
  check_version(saved);
  if (saved.storage) {
    CallSite* site = saved.save.site;
    if (site != nullptr && internals().is_grad_enabled() && internals().is_inside_backward())
      site->feeds_loss = true;
    if (!is_too_small_to_store(*saved.storage)) return read_followed(saved);
  }
  Object original = saved.live_original();
  return original ? original : saved.tensor;
}

Object read_as_node(Saved& saved) {
  check_version(saved);
  return read_followed(saved, Asker::its_node);
}

std::vector<Object> packed_in(const Object& node, const NodeClass::Field& field) {
  std::vector<Object> packed;
  const auto add = [&](const Object& slot) {
    if (slot.is_none()) return;
    if (Object data = slot.attr("data"_name); !data.is_none()) packed.push_back(std::move(data));
  };
  try {
    if (!internals().shows_packed_objects) return peek(node, field);
    const Object slots = node.attr({field.slot_attribute.get()});
    if (PyTuple_Check(slots.get())) {
      std::ranges::for_each(slots.as<std::vector<Object>>(), add);
    } else {
      add(slots);
    }
  } catch (const python::Error& error) {
    if (!error.is(PyExc_RuntimeError)) throw;  // That one says that an earlier backward pass has freed it.
  }
  return packed;
}

std::vector<std::pair<std::string_view, Object>> contents_of(const Object& node,
                                                             const NodeClass& node_class) {
  std::vector<std::pair<std::string_view, Object>> contents;
  for (const NodeClass::Field& field : node_class.fields) {
    for (Object& packed : packed_in(node, field)) contents.emplace_back(field.name, std::move(packed));
  }
  return contents;
}

std::vector<Object> saved_tensors(const Object& read, const Object& context) {
  Listener unpacked{.frame = current_frame()};
  std::vector<Object> tensors;
  {
    const Listening listening(unpacked);
    tensors = read(context).as<std::vector<Object>>();
  }
  const auto defined =
      tensors.size() - static_cast<std::size_t>(std::ranges::count_if(tensors, &Object::is_none));
  if (defined != unpacked.heard.size()) return tensors;  // They went through the script's hooks.
  const Unseen unseen;
  auto packed = unpacked.heard.begin();
  for (Object& tensor : tensors) {
    if (tensor.is_none()) continue;
    Object original = Saved::Class::get(*packed++).live_original();
    if (!original || original.is(tensor)) continue;
    const Object producer = original.attr("grad_fn"_name);
    if (!producer.is(tensor.attr("grad_fn"_name))) continue;
    if (producer.is_none() && original.attr("requires_grad"_name).as<bool>()) disown_leaf(tensor);
    tensor = std::move(original);
  }
  return tensors;
}

}  // namespace comet::pytorch
