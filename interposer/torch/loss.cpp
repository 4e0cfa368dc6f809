#include "interposer/torch/loss.hpp"

#include <algorithm>
#include <array>
#include <cstdint>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "interposer/torch/compiled/packed.hpp"
#include "interposer/torch/hooks/fitting.hpp"
#include "interposer/torch/hooks/pack.hpp"
#include "interposer/torch/hooks/tap.hpp"
#include "interposer/torch/pytorch/unseen.hpp"
#include "policy/lean_loss.hpp"

namespace comet::pytorch {
namespace {

using Shape = std::vector<std::int64_t>;

// Rules and the report know what the loss saves by the name that it has in a plain run.
constexpr const char* saving_op = "LogSoftmax";
constexpr const char* saved_field = "result";

/// The arguments of `torch._C._nn.cross_entropy_loss`.
struct Call {
  Object logits, target, weight, reduction, ignore_index, smoothing;
};

/// How one call is to be computed.
struct LossPlan {
  std::uint64_t rows = 0;  ///< In a block.
  bool stores_probabilities = false;
  CallSite* site = nullptr;
  NodeNumber node = 0;
};

/// While it lives, the report counts logits that the loss keeps as they are.
struct Counted {
  explicit Counted(Handle counted) : handle(counted) {}
  ~Counted() { tap().core.forget(handle); }
  Counted(const Counted&) = delete;
  Counted& operator=(const Counted&) = delete;

  Handle handle;
};

const Object& loss_package() {
  static const Object* package = nullptr;  // As in `internals`.
  if (package == nullptr) package = new Object(Object::import("comet_runtime._loss"));
  return *package;
}

Shape shape_of(const Object& tensor) { return tensor.attr("shape"_name).as<Shape>(); }

bool is_vector_beside(const Object& tensor, const Object& logits, std::int64_t length, const Object& dtype) {
  return internals().is_plain(tensor) && shape_of(tensor) == Shape{length} &&
         tensor.attr("dtype"_name).is(dtype) && !tensor.attr("requires_grad"_name).as<bool>() &&
         &TorchDevice::of(tensor) == &TorchDevice::of(logits);
}

/// Absent for every other form of the loss, and for arguments that PyTorch may refuse.
std::optional<LossFacts> facts_of(const Call& call) {
  const Object& logits = call.logits;
  if (!internals().is_plain(logits) || !logits.attr("requires_grad"_name).as<bool>()) return {};
  const Layout layout(logits);
  const TorchDevice& device = TorchDevice::of(logits);
  const auto storage_bytes = logits.call("untyped_storage"_name).call("nbytes"_name).as<std::size_t>();
  if (layout.shape.size() != 2 || !is_float(layout.type->type) ||
      !logits.call("is_contiguous"_name).as<bool>() || !layout.fills(storage_bytes) ||
      device.number() == other_device || device.is_capturing()) {
    return {};
  }
  const bool are_numbers =
      PyLong_CheckExact(call.reduction.get()) && PyLong_CheckExact(call.ignore_index.get()) &&
      (PyFloat_CheckExact(call.smoothing.get()) || PyLong_CheckExact(call.smoothing.get()));
  if (!are_numbers ||
      !is_vector_beside(call.target, logits, layout.shape[0], internals().torch.attr("int64"_name)) ||
      !(call.weight.is_none() ||
        is_vector_beside(call.weight, logits, layout.shape[1], layout.type->dtype))) {
    return {};
  }
  return LossFacts{.rows = static_cast<std::uint64_t>(layout.shape[0]),
                   .classes = static_cast<std::uint64_t>(layout.shape[1]),
                   .value_size = size_of(layout.type->type),
                   .has_class_weights = !call.weight.is_none(),
                   .smooths_labels = call.smoothing.as<bool>(),
                   .is_queued = device.is_cuda()};
}

bool has_lost_to_fit(const Runtime& runtime) {
  const auto is_lossy_record = [](const auto& each) {
    return each.second.stored() != nullptr && each.second.means == Means::lossy_coding;
  };
  return runtime.has_to_fit() && std::ranges::any_of(runtime.records(), is_lossy_record);
}

std::optional<LossPlan> plan_for(const Call& call) {
  const auto facts = facts_of(call);
  const auto rows = facts ? rows_in_loss_block(*facts) : std::nullopt;
  if (!rows || internals().is_compiled_autograd() ||
      !loss_package().call("is_ordinary_autograd"_name).as<bool>()) {
    return {};
  }
  CallSite& site = tap().stack.locate(current_frame());
  const NodeNumber node = internals().next_node_number();
  const DType type = ValueType::of(call.logits).type;
  const Core::Locked core(tap().core);
  const PlaceId place =
      tap().sites.place_of(core, site, site.field(saving_op, saved_field), probabilities_role);
  const std::array readers{
      Reader{.place = place, .role = place == nowhere ? Role::opaque : probabilities_role}};
  const std::uint64_t count = *rows * facts->classes;
  const Choice choice = core.policy().choose(type, count, readers, 0, {.is_queued = facts->is_queued});
  const bool is_lossy =
      !site.feeds_loss && stores_probabilities(tap().core.settings(), choice, count * facts->value_size,
                                               has_lost_to_fit(core.runtime()));
  return LossPlan{*rows, is_lossy, &site, node};
}

/// None if PyTorch is to compute it. Most calls end at the first two tests.
Object lean_loss(const Object& arguments) {
  if (arguments.size() != 6 || !allows_lean_loss(tap().core.settings()) || !tap().is_active())
    return Object::none();
  const Call call{arguments[0], arguments[1], arguments[2], arguments[3], arguments[4], arguments[5]};
  if (!call.logits.has_type(internals().tensor_class) || !internals().is_grad_enabled())
    return Object::none();
  const Unseen unseen(call.logits);
  if (unseen.was_watched() || !internals().is_plain(call.logits) ||
      !may_be_lean(call.logits.attr("nbytes"_name).as<std::uint64_t>())) {
    return Object::none();
  }
  std::optional<LossPlan> plan;
  tap().run_guarded([&] {
    // PyTorch's own loss holds two more tensors of this size as backward starts.
    const auto spared = 2 * call.logits.attr("nbytes"_name).as<std::uint64_t>();
    Core::Locked(tap().core).runtime().expect(spared);
    make_fit();
    plan = plan_for(call);
    if (plan) Core::Locked(tap().core).peak_watch().expect(spared);
  });
  if (!plan) return Object::none();
  return loss_package().call("cross_entropy"_name, python::Class<LossPlan>::create(*plan), call.logits,
                             call.target, call.weight, call.reduction, call.ignore_index);
}

std::uint64_t rows_of(LossPlan& plan) { return plan.rows; }
bool is_lossy_plan(LossPlan& plan) { return plan.stores_probabilities; }
void note_feeds_loss(LossPlan& plan) { plan.site->feeds_loss = true; }

Object store(LossPlan& plan, const Object& probabilities) {
  const std::array readers{KnownReader{saving_op, {.role = probabilities_role}, saved_field}};
  std::vector<Object> views = store_now(probabilities, *plan.site, readers);
  Saved::Class::get(views.front()).node = plan.node;
  return make_packed(std::move(views));
}

Object count(LossPlan& plan, const Object& logits) {
  const Layout layout(logits);
  const View view{logits.attr("nbytes"_name).as<std::size_t>(), layout.type->type, layout.type->name,
                  layout.shape};
  const std::lock_guard guard(tap().lock);
  const Handle handle = Core::Locked(tap().core).runtime().save(0, view);
  Object counted = python::Class<Counted>::create(handle);
  tap().sites.label(handle, *plan.site, plan.site->field(saving_op, saved_field), {.role = Role::delicate});
  Core::Locked(tap().core).runtime().leave(handle.tensor, Reason::must_be_exact);
  return counted;
}

}  // namespace

void define_loss(const python::Module& module) {
  module.define<&lean_loss>("lean_loss");
  module.define_class<Counted>("Counted");
  module.define_class<LossPlan>("LossPlan")
      .property<&rows_of>("rows")
      .property<&is_lossy_plan>("stores_probabilities")
      .method<&note_feeds_loss>("note_feeds_loss")
      .method<&store>("store")
      .method<&count>("count");
}

}  // namespace comet::pytorch
