#include "interposer/torch/hooks/saved.hpp"

#include <algorithm>
#include <array>
#include <stdexcept>
#include <unordered_map>
#include <utility>

#include "interposer/torch/hooks/tap.hpp"
#include "interposer/torch/hooks/unpack.hpp"
#include "interposer/torch/recipes/derivation.hpp"

namespace comet::pytorch {
namespace {

// The GIL guards these. They are never destroyed, as a graph may outlive static destructors.
auto& by_id = *new std::unordered_map<TensorId, Storage*>;
auto& by_address = *new std::unordered_map<std::uintptr_t, Storage*>;
// Python's references to a storage object that only we hold. It differs between versions.
std::int64_t references_when_idle = 0;

bool releases(Verdict verdict) { return verdict == Verdict::release || verdict == Verdict::release_values; }

std::size_t size_of_memory(const Object& memory) { return memory.call("nbytes"_name).as<std::size_t>(); }

}  // namespace

Object Saved::live_original() const {
  if (is_original) return tensor;
  Object original = weak_original ? weak_original() : Object::none();
  if (original.is_none()) return {};
  // Where PyTorch has this method, a tensor that came from a weak reference is unsafe without it.
  static const bool needs_fix = PyObject_HasAttr(original.type(), "_fix_weakref"_name.string) != 0;
  if (needs_fix) original.call("_fix_weakref"_name);
  return original;
}

void Saved::replace_with(Object function) {
  replacement = std::move(function);
  leave_storage();
  is_original = false;
  weak_original = {};
  tensor = empty_tensor(internals().torch.attr("uint8"_name), Object::from(std::string("cpu")));
}

void Saved::leave_storage() {
  const std::shared_ptr<Storage> left = std::move(storage);
  if (!left) return;
  left->remove(*this);
  tap().core.forget(save.handle);
}

Buffer buffer_of(const Object& memory, const TorchDevice& device, void* stream) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  auto* data = reinterpret_cast<std::byte*>(memory.call("data_ptr"_name).as<std::uintptr_t>());
  return {data, size_of_memory(memory), device.number(), stream};
}

Storage::Storage(Object memory) : device_(TorchDevice::of(memory)), streams_(device_) {
  hold(std::move(memory));
}

Storage::~Storage() {
  by_id.erase(id_);
  by_address.erase(address_);
}

std::shared_ptr<Storage> Storage::of(Object memory) {
  const auto known = by_address.find(address_of(memory));
  return known != by_address.end() ? known->second->shared_from_this()
                                   : std::make_shared<Storage>(std::move(memory));
}

std::shared_ptr<Storage> Storage::find(TensorId id) {
  const auto known = by_id.find(id);
  return known == by_id.end() ? nullptr : known->second->shared_from_this();
}

std::size_t Storage::count() { return by_id.size(); }
std::size_t Storage::count_with_memory() { return by_address.size(); }

std::vector<const Saved*> Storage::all_views() {
  std::vector<const Saved*> views;
  for (const auto& [id, storage] : by_id)
    views.insert(views.end(), storage->views_.begin(), storage->views_.end());
  return views;
}

void Storage::test_counting() {
  const Internals& torch = internals();
  const Object cpu = Object::from(std::string("cpu"));
  const Object dtype = torch.torch.attr("float32"_name);
  Object tensor = empty_tensor(dtype, cpu).call("new_ones"_name, 4);
  require(torch.is_plain(tensor), "plain tensors");
  const Object alias = tensor.call("detach"_name);
  const Object memory = tensor.call("untyped_storage"_name);
  const std::uintptr_t address = address_of(memory);
  require(torch.use_count(address) == 3, "the use count of a storage");
  tensor.call("add_"_name, 1);
  tensor = {};
  require(torch.use_count(address) == 2, "the use count of a storage");
  references_when_idle = torch.reference_count(memory);
  {
    const Object again = alias.call("untyped_storage"_name);
    require(torch.reference_count(memory) > references_when_idle, "references to a storage");
  }
  alias.set_attr("data"_name, empty_tensor(dtype, cpu));
  require(torch.use_count(address) == 1 && version_of(alias) == 1, "emptying a tensor");
}

std::size_t Storage::size() const { return memory_ ? size_of_memory(memory_) : released_size_; }

void Storage::hold(Object memory) {
  const std::uintptr_t address = memory ? address_of(memory) : 0;
  if (address != 0) by_address[address] = this;
  if (address != address_) by_address.erase(address_);
  address_ = address;
  memory_ = std::move(memory);
}

void Storage::add(Saved& view, std::size_t size) {
  streams_.note_save();
  if (view.save.site != nullptr) {
    view.complete_layout();
  } else {
    view.layout.type = &ValueType::of(view.tensor);
  }
  const ValueType& type = *view.layout.type;
  views_.reserve(views_.size() + 1);
  view.save.handle =
      Core::Locked(tap().core).runtime().save(id_, {size, type.type, type.name, view.layout.shape});
  view.storage = shared_from_this();
  view.version_when_restored = view.version.value_or(0);
  views_.push_back(&view);
  if (id_ == view.save.handle.tensor) return;
  by_id.erase(std::exchange(id_, view.save.handle.tensor));
  by_id[id_] = this;
}

void Storage::remove(const Saved& view) {
  // Backward frees the newest first.
  views_.erase(std::next(std::find(views_.rbegin(), views_.rend(), &view)).base());
}

const Saved* Storage::view(ReaderId reader) const {
  const auto found =
      std::ranges::find(views_, reader, [](const Saved* each) { return each->save.handle.reader; });
  return found == views_.end() ? nullptr : *found;
}

bool Storage::can_be_replaced() const {
  return !streams_.must_stay() && !device_.is_capturing() && is_ours_to_free(memory_);
}

/// While these are held no view can go, though PyTorch lets other threads run.
std::vector<Object> Storage::hold_views() const {
  std::vector<Object> held;
  held.reserve(views_.size());
  for (Saved* view : views_) held.push_back(Saved::Class::holder_of(*view));
  return held;
}

/// Each view holds it once, and so does our storage object, which the script might also refer to.
bool Storage::is_idle(std::size_t views) const {
  return views > 0 && internals().use_count(address_) == views + 1 &&
         internals().reference_count(memory_) == references_when_idle;
}

/// Memory from NumPy, a file or another process has holders that no count shows. So has the source or the
/// target of a GPU's copy.
bool Storage::is_ours_to_free(const Object& memory) const {
  if (!memory.call("resizable"_name).as<bool>()) return false;
  return !device_.is_cpu() || !(memory.call("is_shared"_name).as<bool>() ||
                                tap().helpers.attr("cuda"_name).call("is_pinned"_name, memory).as<bool>());
}

bool Storage::was_written(const std::vector<Object>& views) const {
  return released_size_ > 0 && std::ranges::any_of(views, [](const Object& each) {
           const Saved& view = Saved::Class::get(each);
           return version_of(view.tensor) != view.version_when_restored;
         });
}

Verdict Storage::ask_core(const Object& memory, bool last_call, std::shared_ptr<Fence>& obstacle) {
  if (!streams_.must_stay() && device_.is_capturing()) return Verdict::wait;
  Buffer buffer = buffer_of(memory, device_, streams_.handle());
  const bool is_too_small = buffer.size < tap().core.settings().min_tensor_size;
  if (streams_.must_stay() || !(is_too_small || is_ours_to_free(memory))) {
    buffer = {.size = buffer.size, .device = other_device};
  }
  With scope;
  if (buffer.device != other_device) streams_.make_current(scope);
  Verdict verdict = Verdict::wait;
  with_core(buffer.size, [&](const Core::Locked& core) {
    Runtime& runtime = core.runtime();
    if (streams_.must_stay()) runtime.keep_restored(id_);
    verdict = runtime.offer(id_, buffer, last_call);
    if (verdict == Verdict::blocked) obstacle = runtime.take_obstacle();
  });
  scope.exit();
  if (releases(verdict)) streams_.note_release(memory);
  return verdict;
}

Verdict Storage::ask_core_and_wait(const Object& memory) {
  std::shared_ptr<Fence> obstacle;
  while (true) {
    const Verdict verdict = ask_core(memory, true, obstacle);
    if (verdict != Verdict::blocked) return verdict;
    tap().wait_for(std::move(obstacle));
  }
}

/// The recipes that read it have had their time, once the core wants it without their labels.
void Storage::stop_waiting_for_recipes(bool last_call) {
  std::vector<TensorId> awaiting;
  for (const Saved* view : views_) {
    if (view->awaited_by != 0) awaiting.push_back(view->awaited_by);
  }
  if (awaiting.empty() || !is_idle() || !Core::Locked(tap().core).runtime().wants_offer(id_, last_call))
    return;
  for (const TensorId id : awaiting) {
    if (const auto target = find(id)) target->derivation_.reset();
  }
}

bool Storage::try_recipe(bool last_call) {
  using enum Derivation::Progress;
  const std::vector<Object> views = hold_views();
  const std::shared_ptr<Derivation> derivation = derivation_;
  const auto progress = derivation->advance(*this, last_call);
  if (progress == releasing) {
    streams_.note_release(memory_);
    release(views, size());
    // Its sources have been waiting for this, and in a block each waits for the next.
    for (const Saved* source : derivation->saved_sources()) {
      const std::shared_ptr<Storage> storage = source->storage;
      if (storage->derivation_ && tap().may_recompute_blocks) storage->offer(false);
    }
  }
  if (progress == failed) derivation_.reset();
  return progress == storing || progress == failed;
}

void Storage::give_up_recipe() {
  if (derivation_ && derivation_->is_proved()) {
    if (!memory_) restore();
    Core::Locked(tap().core).runtime().keep_restored(id_);
  }
  derivation_.reset();
}

void Storage::offer(bool last_call) {
  stop_waiting_for_recipes(last_call);
  if (derivation_ && derivation_->is_pending() && (!is_idle() || !try_recipe(last_call))) return;
  while (memory_) {
    const std::vector<Object> views = hold_views();
    if (!is_idle(views.size())) return;
    if (was_written(views)) Core::Locked(tap().core).runtime().keep_restored(id_);
    std::shared_ptr<Fence> obstacle;
    const Verdict verdict = ask_core(memory_, last_call, obstacle);
    if (releases(verdict)) release(views, size());
    if (verdict != Verdict::blocked) return;
    tap().wait_for(std::move(obstacle));
  }
}

void Storage::release(const std::vector<Object>& views, std::size_t size) {
  for (const Object& each : views) Saved::Class::get(each).complete_layout();
  released_size_ = size;
  hold({});  // First, so that whatever happens below, the next read restores it.
  for (const Object& each : views) {
    const Saved& view = Saved::Class::get(each);
    view.tensor.set_attr("data"_name, device_.nothing(*view.layout.type));
  }
}

void Storage::take_values_from(const Object& source) {
  const std::vector<Object> views = hold_views();
  const std::size_t size = size_of_memory(source);
  if (releases(ask_core_and_wait(source))) {
    release(views, size);
    return;
  }
  const Object own = memory_;
  own.call("resize_"_name, size).call("copy_"_name, source);
  point_views_at(views, own, {});
}

Object Storage::allocate() const {
  return internals().storage_class.apply(python::make_tuple(size()),
                                         python::make_dict({{"device"_name, device_.object()}}));
}

/// Its stream must be the current one.
void Storage::decode_into(const Object& memory) {
  const Buffer target = buffer_of(memory, device_, streams_.handle());
  with_core(target.size, [&](const Core::Locked& core) { core.runtime().restore(id_, target); });
}

/// `first`, unless it is empty, is the first view's tensor over `memory`.
void Storage::point_views_at(const std::vector<Object>& views, const Object& memory, Object first) {
  for (const Object& each : views) {
    Saved& view = Saved::Class::get(each);
    view.tensor.set_attr("data"_name,
                         first ? std::exchange(first, {}) : view.layout.view_of(memory, device_.object()));
    view.version_when_restored = version_of(view.tensor);
  }
}

void Storage::recompute() {
  const std::vector<Object> views = hold_views();
  std::vector<std::shared_ptr<Storage>> restored;
  const std::shared_ptr<Derivation> derivation = derivation_;  // Reading a source may let other threads in.
  std::vector<Object> sources = derivation->read_sources([&](Saved& source) {
    if (!source.storage->memory()) restored.push_back(source.storage);
    source.storage->serves_recipe_ = true;
    Object values = read_as_node(source);
    source.storage->serves_recipe_ = false;
    return values;
  });
  const Stopwatch clock;
  Core::Locked(tap().core)
      .runtime()
      .begin_recomputing(id_, {.device = device_.number(), .stream = streams_.handle()});
  Object memory = derivation->run(std::move(sources), *this);
  derivation->check_against_witness(memory, *this);
  Core::Locked(tap().core).runtime().note_recomputed(id_, clock.seconds());
  point_views_at(views, memory, {});
  hold(std::move(memory));
  // The node that needs these comes after two others, whose working set they would add to. In a sampled step,
  // which has the highest peak, even one other is reason to restore them again.
  if (!serves_recipe_ && !Core::Locked(tap().core).sampler().is_sampling()) return;
  // In a block, a cheap link on the way to a layer's input, such as a norm's result before its scale, is
  // needed again only after that layer.
  const bool is_link = serves_recipe_ && tap().may_recompute_blocks && !is_costly(derivation->kind());
  for (const auto& source : restored) {
    const std::shared_ptr<Derivation>& own = source->derivation_;
    if (!own || own->kind() == RecipeKind::light_convolution || (is_link && !is_costly(own->kind())))
      source->offer(true);
  }
}

void Storage::restore() {
  streams_.note_restore();
  With scope;
  streams_.make_current(scope);
  if (derivation_ && derivation_->is_proved()) {
    recompute();
    scope.exit();
    return;
  }
  // Most views fill their storage. Then one call to PyTorch makes both, in place of three.
  const std::vector<Object> views = hold_views();
  const Saved* first =
      views_.empty() || !views_.front()->layout.fills(released_size_) ? nullptr : views_.front();
  const Object whole = first == nullptr
                           ? Object()
                           : device_.nothing(*first->layout.type)
                                 .call("new_empty_strided"_name, first->layout.shape, first->layout.strides);
  Object memory = whole ? whole.call("untyped_storage"_name) : allocate();
  decode_into(memory);
  point_views_at(views, memory, whole);
  hold(std::move(memory));
  scope.exit();
}

Object Storage::restore_copy() {
  streams_.note_restore();
  With scope;
  streams_.make_current(scope);
  Object memory = allocate();
  decode_into(memory);
  scope.exit();
  ask_core_and_wait(memory);  // For the core, the decoded copy is dropped again.
  return memory;
}

void offer_due() {
  std::array<TensorId, WatchList::most_due> due{};
  const std::size_t count = Core::Locked(tap().core).runtime().due(due);
  for (std::size_t index = count; index-- > 0;) {
    if (const auto storage = Storage::find(due[index])) storage->offer(false);
  }
}

void offer_all() {
  std::vector<TensorId> unsettled = Core::Locked(tap().core).runtime().unsettled();
  std::ranges::reverse(unsettled);  // A recipe is proved before its sources are stored.
  for (const TensorId id : unsettled) {
    if (const auto storage = Storage::find(id)) storage->offer(true);
  }
}

}  // namespace comet::pytorch
