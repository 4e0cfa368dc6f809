#include "interposer/torch/recipes/planning.hpp"

#include <algorithm>
#include <array>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <stdexcept>
#include <string>
#include <utility>

#include "interposer/torch/hooks/tap.hpp"
#include "interposer/torch/hooks/unpack.hpp"
#include "interposer/torch/recipes/derivation.hpp"

namespace comet::pytorch {
namespace {

using Argument = Program::Argument;

// A source lies a few operators back. What is older has been stored.
constexpr std::size_t most_recent = 32, most_recent_in_block = 96;
// Of a batch norm in evaluation. In training, cuDNN takes more.
constexpr std::int64_t largest_cudnn_batch = 65535;

struct RecentSave {
  Input producer;
  Handle handle;
  std::optional<Layout> base;  ///< Of the tensor that `producer` computed, if a view of it was saved.
};

/// A tensor that a node saved, or the one of which that is a view.
struct SavedValue {
  const Saved* saved = nullptr;
  std::optional<Layout> base;
};

thread_local std::deque<RecentSave> recent_saves;
thread_local std::array<NodeNumber, 4 * most_recent> saving_nodes{};

/// The graph has a recipe, but what it reads is not at hand.
struct Unavailable : std::runtime_error {
  Unavailable() : std::runtime_error("a recipe's source is not at hand") {}
};

bool can_be_source(const Saved& saved) {
  return saved.storage && saved.storage->memory() && saved.is_unchanged() &&
         Core::Locked(tap().core).runtime().can_be_source(saved.storage->id());
}

/// Empty unless it can be a source.
SavedValue recently_saved(const Input& result) {
  for (const RecentSave& recent : recent_saves) {
    if (recent.producer != result) continue;
    const auto storage = Storage::find(recent.handle.tensor);
    const Saved* saved = storage ? storage->view(recent.handle.reader) : nullptr;
    if (saved != nullptr && can_be_source(*saved)) return {saved, recent.base};
  }
  return {};
}

void remember(RecentSave save, Reach reach) {
  recent_saves.push_front(std::move(save));
  recent_saves.resize(
      std::min(recent_saves.size(), reach == Reach::blocks ? most_recent_in_block : most_recent));
}

const Object& aten_operator(std::string_view name) {
  static auto& known =
      *new std::map<std::string_view, Object>;  // The names are the table's, and live for ever.
  if (const auto found = known.find(name); found != known.end()) return found->second;
  Object function = internals().torch.lookup("ops.aten." + std::string(name));
  return known.try_emplace(name, std::move(function)).first->second;
}

/// Empty if this variant of the operator has no such argument.
Object setting_of(const Object& node, std::string_view name) {
  const Object value = node.lookup_optional("_saved_" + std::string(name));
  if (value && PyTuple_Check(value.get())) return Object::from(signed_integers(value));
  if (!value || !PyLong_CheckExact(value.get())) return value;
  return Object::from(signed_integers(python::make_tuple(value)).front());
}

/// The first size of a node's first result.
std::int64_t batch_of(const Object& node) {
  const Object result = node.attr("_input_metadata"_name).call("__getitem__"_name, 0);
  return result.attr("shape"_name).as<std::vector<std::int64_t>>().at(0);
}

/// The values that one output channel has in a layer's weight.
std::size_t count_of_filter(const Object& weight) {
  return weight.call("numel"_name).as<std::size_t>() / weight.call("size"_name, 0).as<std::size_t>();
}

/// Turns a recipe into a program, while its nodes are alive.
class Binder {
 public:
  Binder(const Recipe& recipe, Storage& target, std::span<const Object> held)
      : recipe_(recipe), target_(target), held_(held), kind_(recipe.kind()) {
    program_.calls.resize(recipe.steps.size());
  }

  void bind_step(std::size_t index, const Object& node) {
    if (program_.calls[index].function) return;
    const RecipeStep& step = recipe_.steps[index];
    Program::Call call{aten_operator(step.function), {}, step.result.result};
    for (const Operand& operand : step.operands) {
      Argument argument = bind(operand, step.result, node);
      if (argument.kind == Argument::Kind::value && !argument.value) continue;
      if (operand.is_keyword) argument.keyword = Object::from(operand.name);
      argument.is_in_list = operand.is_in_list;
      call.arguments.push_back(std::move(argument));
    }
    if (!is_costly(kind_) && tap().core.settings().method != Method::lossless)
      call.arguments_if_lossy = with_saved_statistics(call.arguments, step, node);
    program_.calls[index] = std::move(call);
  }

  /// A large weight is not worth the risk of its changing, except to spare a copy of it, or a layer's result.
  std::shared_ptr<Derivation> finish(Layout layout, CallSite& site) {
    if (reads_weight_ && reads_activation_ && !is_costly(kind_)) throw Unavailable();
    if (kind_ == RecipeKind::light_convolution &&
        !is_light_convolution(fan_in_, source_bytes_, target_.size())) {
      site.trust_in(recipe_.signature()).retire();
      throw Unavailable();
    }
    if (reads_weight_) tap().helpers.call("watch_optimizers"_name);
    return std::make_shared<Derivation>(recipe_, std::move(program_), std::move(sources_), std::move(layout),
                                        site);
  }

 private:
  static Argument value(Object object) { return {.value = std::move(object)}; }

  Argument bind(const Operand& operand, const Input& computed, const Object& node) {
    using enum Operand::Kind;
    const auto edge = [&] { return node.attr("next_functions"_name)[operand.input]; };
    const auto result = [&] {
      return node.attr("_input_metadata"_name).call("__getitem__"_name, computed.result);
    };
    switch (operand.kind) {
      case step:
        bind_step(operand.index, edge()[0]);
        ++program_.calls[operand.index].readers;
        return {.kind = Argument::Kind::result, .index = operand.index};
      case field:
        return bind_field(node, operand.name);
      case saved_value:
        return bind_saved(recently_saved(input_from(edge()[0], edge()[1].as<std::uint32_t>())));
      case parameter:
        return bind_tensor(edge()[0].attr("variable"_name), true);
      case scratch:
        return bind_scratch(node, operand.name);
      case frozen_bias:
        return bind_frozen_bias(node);
      case held:
        return bind_tensor(held_[operand.index], true);
      case setting:
        return value(setting_of(node, operand.name));
      case shape:
        return value(result().attr("shape"_name));
      case type:
        return value(result().attr("dtype"_name));
      case keep_scale:
        return value(Object::from(1 / (1 - node.attr("_saved_p"_name).as<double>())));
      case zero:
        return value(Object::from(0.0));
      case yes:
        return value(Object::from(true));
      case unknown:
        break;
    }
    return {.kind = Argument::Kind::unknown};
  }

  /// What the pack hook returned for a field. Empty if the node saved nothing there.
  static Object packed_as(const Object& node, const NodeClass::Field& field) {
    const NodeNumber number = number_of(node);
    if (!internals().shows_packed_objects && saving_nodes[number % saving_nodes.size()] != number)
      throw Unavailable();
    const std::vector<Object> packed = packed_in(node, field);
    return packed.empty() ? Object() : packed.front();
  }

  /// Null if it has none of this name.
  static const NodeClass::Field* field_of(const Object& node, std::string_view name) {
    const auto& fields = NodeClass::of(node).fields;
    const auto field = std::ranges::find(fields, name, &NodeClass::Field::name);
    return field == fields.end() ? nullptr : &*field;
  }

  Argument bind_field(const Object& node, std::string_view name) {
    const NodeClass::Field* field = field_of(node, name);
    if (field == nullptr) {
      const Object number = setting_of(node, name);
      return value(number ? number : Object::none());
    }
    const Object packed = packed_as(node, *field);
    if (!packed) return value(Object::none());
    // A node holds a Python number as a tensor, which bypasses the hooks.
    if (packed.inherits(internals().tensor_class) && packed.attr("is_cpu"_name).as<bool>()) {
      return value(packed.call("item"_name));
    }
    return bind_saved({Saved::Class::find(packed)}, NodeClass::of(node).op->role_of(name) == Role::weight);
  }

  Argument bind_scratch(const Object& node, std::string_view name) {
    const NodeClass::Field* field = field_of(node, name);
    const Object packed = field != nullptr ? packed_as(node, *field) : Object();
    if (!packed) return value(Object::none());
    const Saved* saved = Saved::Class::find(packed);
    if (saved == nullptr || saved->replacement) throw Unavailable();
    return bind_copy(saved->tensor);
  }

  /// A batch norm that took its statistics from a lossy input would count the error as variance, and shrink
  /// its result. So it runs as in evaluation, on those that forward saved. Empty for any other step.
  std::vector<Argument> with_saved_statistics(std::vector<Argument> arguments, const RecipeStep& step,
                                              const Object& node) {
    const auto running = std::ranges::find(step.operands, Operand::Kind::scratch, &Operand::kind);
    if (running == step.operands.end() || !setting_of(node, "training").as<bool>()) return {};
    // They end in the mean, the variance, `training`, the momentum and epsilon.
    const std::span last = std::span(arguments).last<5>();
    last[0] = bind_scratch(node, "result1");
    last[1] = bind_scratch(node, "result2");
    if (last[0].kind != Argument::Kind::source || last[1].kind != Argument::Kind::source) throw Unavailable();
    const Object variance = sources_[last[1].index].object;                   // So far, 1 over the deviation.
    if (ValueType::of(variance).type == DType::float16) throw Unavailable();  // It could overflow.
    if (step.function.starts_with("cudnn") && batch_of(node) > largest_cudnn_batch) throw Unavailable();
    variance.call("pow_"_name, -2).call("sub_"_name, last[4].value);
    last[2] = value(Object::from(false));
    return arguments;
  }

  Argument bind_frozen_bias(const Object& node) {
    const NodeClass& node_class = NodeClass::of(node);
    for (const NodeClass::Field& field : node_class.fields) {
      const Object packed =
          node_class.op->role_of(field.name) == Role::weight ? packed_as(node, field) : Object();
      const Saved* weight = packed ? Saved::Class::find(packed) : nullptr;
      if (weight != nullptr && weight->frozen_bias)  // Autocast casts the two alike.
        return bind_copy(weight->frozen_bias.call("to"_name, weight->tensor.attr("dtype"_name)));
    }
    return value(Object::none());
  }

  Argument bind_saved(const SavedValue& found, bool is_in_weight_field = false) {
    const Saved* saved = found.saved;
    if (saved == nullptr || saved->replacement) throw Unavailable();
    const auto alias = [&] {
      const Object& view = saved->tensor;
      const auto& base = found.base;
      return (base ? view.call("as_strided"_name, base->shape, base->strides, base->offset) : view)
          .call("detach"_name);
    };
    const std::shared_ptr<Storage> storage = saved->storage;
    if (!storage || storage->size() < tap().core.settings().min_tensor_size) {
      const bool is_weight = saved->tensor.inherits(internals().parameter_class) ||
                             (runs_layer(kind_) && (is_in_weight_field || saved->is_original));
      return bind_tensor(found.base ? alias() : saved->tensor, is_weight);
    }
    const bool shares_stream =
        &storage->device() == &target_.device() && storage->streams().handle() == target_.streams().handle();
    if (!can_be_source(*saved) || storage.get() == &target_ || !shares_stream) throw Unavailable();
    if (kind_ != RecipeKind::cheap && !is_costly(kind_) &&
        !Core::Locked(tap().core).runtime().keeps_values(storage->id()))
      throw Unavailable();
    source_bytes_ += storage->size();
    Object packed = Saved::Class::create(alias(), saved->version);
    Saved& own = Saved::Class::get(packed);
    own.node = saved->node;
    own.is_constant = saved->is_constant;
    own.awaited_by = target_.id();
    storage->add(own, storage->size());
    Core::Locked(tap().core).runtime().mark_source(own.save.handle);
    reads_activation_ |= !saved->is_constant;
    return add({Source::Kind::saved, std::move(packed)});
  }

  static Object plain_alias(const Object& tensor) {
    if (!internals().is_plain(tensor) ||
        !tensor.call("untyped_storage"_name).call("nbytes"_name).as<bool>()) {
      throw Unavailable();
    }
    return tensor.call("detach"_name);
  }

  Argument bind_copy(const Object& tensor) {
    copied_bytes_ += tensor.attr("nbytes"_name).as<std::size_t>();
    if (kind_ == RecipeKind::light_convolution && !are_light_copies(copied_bytes_, target_.size()))
      throw Unavailable();
    return add({Source::Kind::copy, plain_alias(tensor).call("clone"_name)});
  }

  Argument bind_tensor(const Object& tensor, bool is_weight) {
    const Object alias = plain_alias(tensor);
    const auto size = alias.attr("nbytes"_name).as<std::size_t>();
    // A layer's matrix is read by its own node too, so it has to stay as it is in any case.
    const bool is_layers_own = runs_layer(kind_) && is_weight && alias.call("dim"_name).as<int>() > 1;
    if (is_layers_own && kind_ == RecipeKind::light_convolution) {
      fan_in_ = count_of_filter(alias);
      return bind_copy(alias);
    }
    if (!is_layers_own && is_worth_copying(size, target_.size())) return bind_copy(alias);
    if (!is_weight) throw Unavailable();
    reads_weight_ = true;
    return add({Source::Kind::weight, alias, version_of(tensor), fingerprint_of(alias)});
  }

  Argument add(Source source) {
    sources_.push_back(std::move(source));
    return {.kind = Argument::Kind::source, .index = sources_.size() - 1};
  }

  const Recipe& recipe_;
  Storage& target_;
  std::span<const Object> held_;
  RecipeKind kind_;
  std::size_t fan_in_ = SIZE_MAX, source_bytes_ = 0, copied_bytes_ = 0;
  Program program_;
  std::vector<Source> sources_;
  bool reads_activation_ = false, reads_weight_ = false;
};

/// `whole` is the tensor that the recipe gives, and `node` computed it. Any fault only means that there is no
/// recipe.
void attach(Saved& saved, const Recipe& recipe, const Object& whole, const Object& node,
            std::span<const Object> held = {}) {
  CallSite& site = *saved.save.site;
  if (site.trust_in(recipe.signature()).is_retired()) return;
  Storage& target = *saved.storage;
  Layout layout(whole);
  if (!layout.fills(target.size()) || !layout.type->dtype.attr("is_floating_point"_name).as<bool>()) return;
  tap().fault_in([&] {
    Binder binder(recipe, target, held);
    binder.bind_step(recipe.steps.size() - 1, node);
    target.set_derivation(binder.finish(std::move(layout), site));
  });
}

void plan_from_graph(Saved& saved, const Object& whole, const Object& node, const Input& result,
                     Reach reach) {
  const auto is_saved = [](const Input& each) { return recently_saved(each).saved != nullptr; };
  if (const auto recipe = plan_recipe(this_thread().step.graph(), result, is_saved, reach))
    attach(saved, *recipe, whole, node);
}

void plan_from_module(Saved& saved, const Object& whole, const Object& frame) {
  const Object module = running_module(frame);
  if (!module) return;
  const auto shape = whole.attr("shape"_name).as<std::vector<std::int64_t>>();
  std::vector<Object> held;
  std::vector<TensorFacts> facts;
  for (const python::Name kind : {"_parameters"_name, "_buffers"_name}) {
    for (Object& tensor : module.attr(kind).call("values"_name).as<std::vector<Object>>()) {
      if (tensor.is_none() || !internals().is_plain(tensor)) continue;
      // A copy in the same type is a snapshot, which the script takes because it is about to change the
      // original.
      if (&ValueType::of(tensor) == &ValueType::of(whole) &&
          tensor.attr("shape"_name).as<std::vector<std::int64_t>>() == shape)
        return;
      facts.push_back({tensor.attr("shape"_name).as<std::vector<std::int64_t>>(),
                       tensor.call("is_floating_point"_name).as<bool>()});
      held.push_back(std::move(tensor));
    }
  }
  if (const auto recipe = plan_weight_copy(shape, facts)) {
    attach(saved, *recipe, whole, {}, held);
  }
}

Reach reach_for(const Storage& storage) {
  if (storage.device().number() == other_device) return Reach::none;
  return Core::Locked(tap().core).runtime().reach_for(storage.size());
}

Input result_that_is(const Object& tensor, const Object& node) {
  return input_from(node, tensor.attr("output_nr"_name).as<std::uint32_t>());
}

}  // namespace

void plan_for_input(Saved& saved, const Object& tensor, const Input& producer, const Object& frame) {
  const Reach reach = reach_for(*saved.storage);
  if (reach == Reach::none) return;
  if (producer.kind == Input::Kind::node) {
    remember({{producer.kind, producer.node, tensor.attr("output_nr"_name).as<std::uint32_t>()},
              saved.save.handle},
             reach);
    saved.is_result = producer.node == saved.node;
  }
  const bool wants_plan = !saved.is_result && saved.storage->views().size() == 1;
  if (!wants_plan && reach != Reach::blocks) return;
  const Object base = tensor.attr("_base"_name);
  if (!base.is_none() && !internals().is_plain(base)) return;
  const Object& whole = base.is_none() ? tensor : base;
  const Object node = whole.attr("grad_fn"_name);
  if (node.is_none()) {
    if (wants_plan && saved.is_constant) tap().fault_in([&] { plan_from_module(saved, whole, frame); });
    return;
  }
  const Input result = result_that_is(whole, node);
  if (wants_plan) plan_from_graph(saved, whole, node, result, reach);
  // Layers that read one tensor each save a view of their own, and a frozen one saves none.
  if (reach == Reach::blocks && !base.is_none()) remember({result, saved.save.handle, Layout(base)}, reach);
}

void plan_for_result(Saved& saved, const Reached& producer) {
  if (producer.node_class->op->replay.empty() || !can_be_source(saved) || saved.storage->derivation()) return;
  const Reach reach = std::max(reach_for(*saved.storage), Reach::cheap);
  plan_from_graph(saved, saved.tensor, producer.node, {Input::Kind::node, producer.number}, reach);
}

void note_frozen_bias(Saved& saved, const Object& tensor) {
  if (tensor.attr("requires_grad"_name).as<bool>()) return;
  tap().fault_in([&] {
    const Object module = running_module(current_frame());
    const Object bias =
        module ? module.attr("_parameters"_name).call("get"_name, std::string("bias")) : Object::none();
    if (!bias.is_none()) saved.frozen_bias = bias;
  });
}

void note_saving_node(NodeNumber number) { saving_nodes[number % saving_nodes.size()] = number; }

void keep_what_weights_make(const Object& optimizer) {
  if (internals().is_inside_backward()) return;  // An optimizer steps there only once a weight has been used.
  const Unseen unseen;
  const std::lock_guard guard(tap().lock);
  std::vector<std::shared_ptr<Storage>> copies;
  for (const Saved* view : Storage::all_views()) {
    const auto& derivation = view->storage->derivation();
    if (derivation && derivation->reads_weight()) copies.push_back(view->storage);
  }
  if (copies.empty()) return;
  std::vector<std::uintptr_t> stepped;
  const auto fault = tap().fault_in(
      [&] { stepped = tap().helpers.call("storages_of"_name, optimizer).as<std::vector<std::uintptr_t>>(); });
  std::ranges::sort(stepped);
  for (const auto& copy : copies) {
    const std::shared_ptr<Derivation> derivation = copy->derivation();
    // Another model's activations would take far too much memory, as a generator's while its critic steps.
    if (!derivation || (!fault && runs_layer(derivation->kind()) && !derivation->reads_weight_among(stepped)))
      continue;
    if (tap().fault_in([&] { copy->give_up_recipe(); })) derivation->spoil();
  }
}

}  // namespace comet::pytorch
