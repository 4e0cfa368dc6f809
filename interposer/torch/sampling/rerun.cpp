#include "interposer/torch/sampling/rerun.hpp"

#include <algorithm>
#include <memory>
#include <set>
#include <string>
#include <utility>

#include "interposer/torch/graph/autograd.hpp"
#include "interposer/torch/hooks/tap.hpp"
#include "interposer/torch/hooks/unpack.hpp"
#include "interposer/torch/recipes/derivation.hpp"
#include "interposer/torch/sampling/tensors.hpp"
#include "policy/probe/visits.hpp"

namespace comet::pytorch {
namespace {

/// A subclass of tensor may communicate.
bool are_plain(const Gradients& gradients) {
  return std::ranges::all_of(gradients,
                             [](const Object& each) { return each.is_none() || internals().is_plain(each); });
}

/// A node holds a Python number as a tensor, which bypasses the hooks.
bool is_number(const Object& packed) {
  return packed.inherits(internals().tensor_class) && packed.call("dim"_name).as<int>() == 0;
}

std::vector<Saved*> proved_sources_of(const Saved& saved) {
  if (!saved.storage || !saved.storage->derivation() || !saved.storage->derivation()->is_proved()) return {};
  return saved.storage->derivation()->saved_sources();
}

/// Adds the probed records whose error reaches this tensor: its own, or those that its recipe reads.
void add_probed_records(const Saved& saved, std::set<TensorId>& records) {
  if (is_probed(saved)) records.insert(saved.storage->id());
  for (const Saved* source : proved_sources_of(saved)) add_probed_records(*source, records);
}

std::set<TensorId> probed_records_of(const Saved& saved) {
  std::set<TensorId> records;
  add_probed_records(saved, records);
  return records;
}

/// How often `record` is read to make this tensor, through any number of recipes.
std::size_t reads_of(TensorId record, const Saved& saved) {
  if (!saved.storage) return 0;
  if (saved.storage->id() == record) return 1;
  std::size_t reads = 0;
  for (const Saved* source : proved_sources_of(saved)) reads += reads_of(record, *source);
  return reads;
}

/// Gives tensors as they would be if one record were perturbed, which they read `reads` times in all.
class Perturbing {
 public:
  Perturbing(TensorId record, std::size_t reads) : record_(record), reads_left_(reads) {}

  Object values_of(Saved& saved) {
    if (reads_of(record_, saved) == 0) return read_as_node(saved);
    const std::shared_ptr<Storage> storage = saved.storage;
    const Object memory = storage->id() == record_ ? read_noisy(*storage) : compute(*storage);
    saved.complete_layout();
    return saved.layout.view_of(memory, storage->device().object());
  }

 private:
  /// The last reader takes it away, so that its memory is free after that.
  Object read_noisy(Storage& storage) {
    if (!noisy_) noisy_ = perturbed_memory(storage);
    return --reads_left_ == 0 ? std::exchange(noisy_, {}) : noisy_;
  }

  Object compute(Storage& storage) {
    const std::shared_ptr<Derivation> derivation = storage.derivation();
    storage.offer(true);  // The exact result makes room for this one.
    return derivation->run(derivation->read_sources([&](Saved& source) { return values_of(source); }),
                           storage);
  }

  TensorId record_;
  std::size_t reads_left_;
  Object noisy_;
};

}  // namespace

bool is_probed(const Saved& saved) {
  return saved.storage &&
         Core::Locked(tap().core).runtime().records().at(saved.storage->id()).choice.probe.has_value();
}

Object perturbed_memory(Storage& storage) {
  storage.offer(true);  // A restored copy makes room for this one.
  const TorchDevice& device = storage.device();
  const Object exact = storage.memory();
  Object noisy = storage.allocate();
  const Buffer target = buffer_of(noisy, device, device.current_stream());
  const auto source = exact ? std::optional(buffer_of(exact, device, target.stream)) : std::nullopt;
  with_core(target.size, [&](const Core::Locked& core) {
    if (!source) core.runtime().bring_back(storage.id());
    core.sampler().perturb(core.runtime().records().at(storage.id()), source, target);
  });
  return noisy;
}

Rerun::Rerun(const PassGraph& pass, NodeNumber number, Gradients gradients, Gradients results)
    : pass_(pass),
      number_(number),
      gradients_(std::move(gradients)),
      results_(std::move(results)),
      is_possible_(may_run_again(node()) && are_plain(gradients_) && are_plain(results_) && find_saved()) {}

/// Returns false if reading one could run the script's own unpack hook, which must fire only once.
bool Rerun::find_saved() {
  if (!node().saves_tensors) return true;
  if (!internals().shows_packed_objects && !pass_.holds_followed_tensor(number_)) return false;
  const Object& object = pass_.object(number_);
  auto contents = contents_of(object, NodeClass::of(object));
  std::erase_if(contents, [](const auto& field) { return is_number(field.second); });
  for (const auto& [name, packed] : contents) {
    const Saved* saved = Saved::Class::find(packed);
    if (saved == nullptr || saved->replacement || !internals().is_plain(saved->tensor)) return false;
  }
  for (const auto& [name, packed] : contents) add_field(name, packed);
  return true;
}

/// A tensor that is computed from several probed records is listed once for each.
void Rerun::add_field(std::string_view name, const Object& holder) {
  const Saved& saved = Saved::Class::get(holder);
  VisitedField field{.name = name, .is_weight = saved.is_weight || saved.is_original};
  PlaceId place = nowhere;
  if (saved.storage) {
    const Core::Locked core(tap().core);
    if (const Reader* label = core.runtime().label_of(saved.save.handle)) {
      field.role = label->role;
      place = label->place;
    }
  }
  const std::set<TensorId> records = probed_records_of(saved);
  auto record = records.begin();
  for (std::size_t entry = 0; entry < std::max<std::size_t>(records.size(), 1); ++entry) {
    if (record != records.end()) field.probed_record = *record++;
    saved_.push_back(holder);
    fields_.push_back(field);
    places_.push_back(place);
  }
}

bool Rerun::has_changed_tensor() const {
  return !std::ranges::all_of(saved_,
                              [](const Object& each) { return Saved::Class::get(each).is_unchanged(); });
}

VisitedNode Rerun::visited() const {
  return {&node(), fields_, !gradients_.empty() && is_measurable(gradients_.front()),
          is_measurable(weight_gradient())};
}

Object Rerun::value(std::size_t field) const {
  const StandIns as_its_node;
  return unpack(saved(field));
}

Object Rerun::value(std::string_view name) const {
  const auto found = std::ranges::find(fields_, name, &VisitedField::name);
  return found == fields_.end() ? Object::none() : value(static_cast<std::size_t>(found - fields_.begin()));
}

std::vector<Object> Rerun::layer_arguments() const {
  std::vector<Object> arguments;
  for (const std::string_view name : split_names(node().op->layer_arguments)) {
    arguments.push_back(pass_.object(number_).lookup("_saved_" + std::string(name)));
  }
  return arguments;
}

Object Rerun::layer() const {
  std::vector<Object> arguments = layer_arguments();
  if (!is_convolution(node())) return arithmetic().attr("FullyConnected"_name).apply(Object::from(arguments));
  arguments.insert(arguments.begin(), value(weight_field));
  return arithmetic().attr("Convolution"_name).apply(Object::from(arguments));
}

Object Rerun::weight_gradient() const {
  const auto weight = node().op->weight;
  return weight && *weight < results_.size() ? results_[*weight] : Object::none();
}

Gradients Rerun::run(const Gradients& gradients, Perturbed stand_ins) const {
  Object returned;
  {
    const StandIns in_place_of_saved(std::move(stand_ins));
    const TapLock::Released unlocked(tap().lock);  // Some operators wait for the GPU.
    returned = pass_.object(number_).apply(Object::from(gradients));
  }
  Gradients results = PyTuple_Check(returned.get()) ? returned.as<Gradients>() : Gradients{returned};
  returned = {};
  for (std::size_t input = 0; input < results.size(); ++input) results[input] = fit(results[input], input);
  return results;
}

Object Rerun::fit(const Object& result, std::size_t input) const {
  const Input& target = node().inputs.at(input);
  if (target.kind == Input::Kind::constant || !is_differentiable(result)) return Object::none();
  const Object expected =
      results_.empty()
          ? pass_.object(target.node).attr("_input_metadata"_name).call("__getitem__"_name, target.result)
          : results_.at(input);
  return expected.is_none() ? expected : arithmetic().call("fit"_name, result, expected);
}

Perturbed Rerun::perturbed(std::span<const std::size_t> fields) const {
  const TensorId record = probed_record(fields.front());
  std::size_t reads = 0;
  for (const std::size_t field : fields) reads += reads_of(record, saved(field));
  Perturbing perturbing(record, reads);
  Perturbed stand_ins;
  for (const std::size_t field : fields)
    stand_ins.emplace_back(&saved(field), perturbing.values_of(saved(field)));
  return stand_ins;
}

Object Rerun::error_in(std::size_t field, bool stands_in) const {
  Object exact = value(field);
  Object error = arithmetic().call("add"_name, perturbed({&field, 1}).front().second, exact, -1);
  if (stands_in) error = arithmetic().call("laid_out_as"_name, error, exact);
  exact = {};
  saved(field).storage->offer(true);
  return error;
}

}  // namespace comet::pytorch
