#include "interposer/torch/recipes/derivation.hpp"

#include <algorithm>
#include <cstring>
#include <string>
#include <utility>

#include "codec/format/dither.hpp"
#include "interposer/torch/hooks/tap.hpp"
#include "interposer/torch/hooks/unpack.hpp"

namespace comet::pytorch {
namespace {

using Kind = Source::Kind;

/// An alias of its own keeps another thread from releasing the storage.
Object exact_values(Saved& source) { return source.tensor.call("detach"_name); }

/// A sharded model frees a weight's memory between its uses.
bool has_memory(const Object& tensor) {
  return tensor.call("untyped_storage"_name).call("nbytes"_name).as<bool>();
}

bool is_intact(const Source& weight) {
  return version_of(weight.object) == weight.version && has_memory(weight.object) &&
         fingerprint_of(weight.object) == weight.fingerprint;
}

/// Whether the model has let go of it, as one that moves its weights does. Only the alias and its storage's
/// object hold it.
bool is_abandoned(const Source& weight) {
  const Object memory = weight.object.call("untyped_storage"_name);
  return internals().use_count(address_of(memory)) <= 2;
}

/// As good as zero, but a product with it is seldom denormal, which is slow.
double least_positive(DType type) { return type == DType::float16 ? 0x1p-24 : 0x1p-64; }

[[noreturn]] void refuse_changed(const Source& weight) {
  const Object shape = weight.object.attr("shape"_name);
  const std::string message =
      tap().helpers.call("describe_change"_name, weight.object, shape, weight.version).as<std::string>() +
      " libcomet computes a saved tensor again from this weight; the policy `recompute: none` stores it "
      "instead.";
  throw python::Error(PyExc_RuntimeError, message.c_str());
}

}  // namespace

std::uint64_t fingerprint_of(const Object& weight) {
  constexpr std::size_t words = 512;
  const TorchDevice& device = TorchDevice::of(weight);
  if (device.number() != host_device) return 0;
  // It may be a small part of a storage that other weights share.
  const Layout layout(weight);
  const auto bytes = weight.attr("nbytes"_name).as<std::size_t>();
  if (!weight.call("is_contiguous"_name).as<bool>() || bytes < words * sizeof(std::uint64_t)) return 0;
  const auto values = buffer_of(weight.call("untyped_storage"_name), device, nullptr).bytes();
  const std::size_t start = static_cast<std::size_t>(layout.offset) * layout.type->size;
  if (values.size() < start + bytes) return 0;
  std::uint64_t hash = 1;
  for (std::size_t index = 0; index < words; ++index) {
    std::uint64_t word = 0;
    std::memcpy(&word, &values[start + format::mix64(index) % (bytes - sizeof(word))], sizeof(word));
    hash = format::mix64(hash ^ word);
  }
  return hash;
}

Derivation::Derivation(const Recipe& recipe, Program program, std::vector<Source> sources, Layout target,
                       CallSite& site)
    : program_(std::move(program)),
      sources_(std::move(sources)),
      target_(std::move(target)),
      site_(site),
      trust_(site.trust_in(recipe.signature())),
      reader_of_unknown_(recipe.reader_of_unknown()),
      kind_(recipe.kind()),
      slicing_(recipe.slicing()),
      ends_in_relu_(recipe.ends_in_relu()) {}

std::vector<Saved*> Derivation::saved_sources() const {
  std::vector<Saved*> saved;
  for (const Source& source : sources_) {
    if (source.kind == Kind::saved) saved.push_back(&Saved::Class::get(source.object));
  }
  return saved;
}

bool Derivation::reads_weight() const {
  return std::ranges::count(sources_, Kind::weight, &Source::kind) > 0;
}

bool Derivation::reads_weight_among(std::span<const std::uintptr_t> storages) const {
  return std::ranges::any_of(sources_, [&](const Source& source) {
    return source.kind == Kind::weight &&
           std::ranges::binary_search(storages, address_of(source.object.call("untyped_storage"_name)));
  });
}

std::size_t Derivation::own_bytes() const {
  std::size_t bytes = witness_ ? witness_.attr("nbytes"_name).as<std::size_t>() : 0;
  for (const Source& source : sources_) {
    if (source.kind == Kind::copy) bytes += source.object.attr("nbytes"_name).as<std::size_t>();
  }
  return bytes;
}

bool Derivation::are_sources_unchanged() const {
  return std::ranges::all_of(sources_, [](const Source& source) {
    if (source.kind != Kind::saved)
      return source.kind == Kind::copy || (is_intact(source) && !is_abandoned(source));
    const Saved& saved = Saved::Class::get(source.object);
    return saved.is_unchanged() && saved.storage->size() > 0;
  });
}

Evidence Derivation::evidence(Storage& target, const std::function<Object(Saved&)>& read) const {
  Evidence whole{program_, target_,
                 {},       target_.view_of(target.memory(), target.device().object()),
                 slicing_, target.device().is_cuda()};
  for (const Source& source : sources_) {
    whole.sources.push_back(source.kind == Kind::saved ? read(Saved::Class::get(source.object))
                                                       : source.object);
  }
  return whole;
}

bool Derivation::prove_first(const Evidence& whole, const Proof& proof) {
  if (reader_of_unknown_ != nullptr && proof.is_first) {
    const auto solved = whole.solve(*reader_of_unknown_);
    if (!solved) return false;
    trust_.unknown = unknown_ = *solved;
  } else if (!whole.has_same_bits(unknown_)) {
    return false;
  }
  if (!proof.is_first || tap().core.settings().method == Method::lossless || (is_costly() && !is_sampled_))
    return true;
  std::vector<std::size_t> lossy;
  for (std::size_t index = 0; index < sources_.size(); ++index) {
    const Source& source = sources_[index];
    if (source.kind == Kind::saved && !Saved::Class::get(source.object).is_constant) lossy.push_back(index);
  }
  if (!lossy.empty()) trust_.amplification = whole.excerpt(1).amplification(lossy, unknown_);
  return RecipeChain{}.after(trust_.amplification).is_bearable();
}

void Derivation::check_later(const Object& differs, Storage& target) {
  const Object flag = differs.call("float"_name);
  const Buffer buffer =
      buffer_of(flag.call("untyped_storage"_name), target.device(), target.streams().handle());
  const Core::Locked core(tap().core);
  core.sampler().read_later(buffer, [&trust = trust_, &site = site_, &report = core.report()](float found) {
    if (found == 0 || trust.is_retired()) return;
    trust.retire();
    report.warn("recompute",
                "a tensor that is saved at " + site.source +
                    " is no longer computed as it was, so its last gradients were off. It is stored from "
                    "here on; the policy `recompute: none` stores it from the start");
  });
}

bool Derivation::prove(const Evidence& whole, Storage& target, const Proof& proof) {
  unknown_ = trust_.unknown;
  // Between whole proofs, a costly recipe that has no slices is left to its witness. That is too late for a
  // number that the script chooses, or a new change in place.
  const std::int64_t version = target.views().front()->version.value_or(0);
  const bool is_as_proved =
      reader_of_unknown_ == nullptr && std::exchange(trust_.version, version) == version;
  if (is_costly() && slicing_ == Slicing::none && !proof.is_whole && is_as_proved) return true;
  if (!proof.may_wait) {
    Evidence part = proof.is_whole ? whole : whole.excerpt(trust_.uses());
    // A GPU's library may sum a layer's products in another order the second time.
    if (runs_layer(kind_)) part.is_rounded_alike = false;
    check_later(part.differs(unknown_), target);
    return true;
  }
  // A slice may be rounded in another way than the whole, or not broadcast alike. Then the whole decides.
  bool does_slice_agree = false;
  if (!proof.is_whole && slicing_ != Slicing::none) {
    tap().fault_in([&] { does_slice_agree = whole.excerpt(trust_.uses()).has_same_values(unknown_); });
  }
  return does_slice_agree || prove_first(whole, proof);
}

Object Derivation::witness_in(const Object& memory, const Storage& target) const {
  const auto count = static_cast<std::int64_t>(target.size() / target_.type->size);
  Layout spread;
  spread.type = target_.type;
  spread.strides = {(count / witness_values) | 1};  // Odd, so that it meets every column.
  spread.shape = {count / spread.strides.front()};
  return spread.view_of(memory, target.device().object());
}

void Derivation::check_against_witness(const Object& memory, Storage& target) {
  if (!witness_) return;
  const double tolerance = tap().core.settings().method == Method::lossless ? 0 : witness_tolerance;
  check_later(is_further_off(witness_in(memory, target), witness_, tolerance), target);
}

void Derivation::label_sources(const Reader& reader, RecipeChain chain) {
  const std::vector<Saved*> saved = saved_sources();
  for (std::size_t index = 0; index < saved.size(); ++index) {
    saved[index]->awaited_by = 0;
    saved[index]->chain = chain;
    // A constant, such as a mask, takes less room exact than with so fine a bound.
    const bool is_exact = saved[index]->is_constant && reader.role == Role::checkpoint;
    tap().sites.label(saved[index]->save.handle, site_,
                      site_.field("Recipe", "source" + std::to_string(index)),
                      is_exact ? Reader{.role = Role::delicate} : reader);
  }
}

Runtime::Derivability Derivation::ask_core(const Storage& target) const {
  Runtime::Sources facts{.kind = kind_, .ends_in_relu = ends_in_relu_, .amplification = trust_.amplification};
  for (const Saved* source : saved_sources()) {
    facts.readers.push_back(source->save.handle);
    facts.are_constants &= source->is_constant;
    facts.are_idle = facts.are_idle && (source->is_constant || source->storage->is_idle());
  }
  return Core::Locked(tap().core).runtime().derivability(target.id(), facts);
}

Derivation::Progress Derivation::begin_trial(const Reader& of_sources, RecipeChain later) {
  label_sources(of_sources, later.after(1));
  stage_ = Stage::on_trial;
  return Progress::storing;
}

/// From then on it is `run` that makes the values zero or positive, in place of the recipe's ReLU.
void Derivation::store_signs(Storage& target) {
  const Buffer buffer = buffer_of(target.memory(), target.device(), target.streams().handle());
  with_core(buffer.size, [&](const Core::Locked& core) { core.runtime().store_signs(target.id(), buffer); });
  has_signs_ = true;
  if (program_.calls.size() > 1) program_.calls.pop_back();
}

Derivation::Progress Derivation::advance(Storage& target, bool last_call) {
  using Answer = Runtime::Derivability::Answer;
  if (stage_ != Stage::pending) return Progress::storing;
  const auto found = ask_core(target);
  if (found.answer == Answer::not_yet && !last_call) return Progress::waiting;
  if (found.answer != Answer::yes || trust_.is_retired() || !target.can_be_replaced())
    return Progress::failed;
  if (!are_sources_unchanged()) return Progress::failed;
  RecipeChain later;
  for (const Saved* view : target.views()) {
    later = {std::max(later.length, view->chain.length),
             std::max(later.amplification, view->chain.amplification)};
  }
  is_sampled_ = found.of_sources.role != Role::checkpoint && found.of_sources.role != Role::delicate;
  // The input of its block ends a chain that has a costly recipe.
  if (is_costly() && !is_sampled_) later = {};
  if (!later.after(0).is_bearable()) return Progress::failed;
  // A trial would store all that a block saves, in the one step that has the tightest bounds.
  if (reads_weight() && !trust_.has_steady_weight && !is_costly())
    return begin_trial(found.of_sources, later);
  // One that is not to be used yet is proved all the same, since only a first step may wait for a GPU.
  if (!found.pays && trust_.is_proved()) return Progress::failed;

  const Stopwatch clock;
  const bool is_queued = target.device().is_cuda();
  const std::uint64_t step = Core::Locked(tap().core).runtime().ledger().totals().steps;
  const Proof proof = trust_.next_proof(step, tap().core.settings().method == Method::lossless, is_queued);
  bool holds = false;
  tap().fault_in([&] {
    With scope;
    target.streams().make_current(scope);
    holds = prove(evidence(target, exact_values), target, proof);
    if (is_costly() && !is_sampled_) witness_ = witness_in(target.memory(), target).call("clone"_name);
    scope.exit();
  });
  if (!holds) {
    trust_.note_failure(is_queued);
    return Progress::failed;
  }
  trust_.note_success();
  const RecipeChain chain = is_costly() && !is_sampled_ ? RecipeChain{} : later.after(trust_.amplification);
  // Another thread's optimizer may have stepped while the proof waited for a GPU.
  if (!chain.is_bearable() || target.derivation().get() != this) return Progress::failed;
  // A first proof has found the amplification, on which it depends whether the recipe pays.
  if (proof.is_first && !ask_core(target).pays) return Progress::failed;
  if (found.needs_signs) {
    const auto fault = tap().fault_in([&] {
      With scope;
      target.streams().make_current(scope);
      store_signs(target);
      scope.exit();
    });
    if (fault) return Progress::failed;
  }
  if (is_sampled_) program_ = program_.for_lossy_sources();
  label_sources(found.of_sources, chain);
  stage_ = Stage::proved;
  const std::size_t bytes = own_bytes();
  return Core::Locked(tap().core).runtime().derive(target.id(), kind_, bytes, clock.seconds())
             ? Progress::releasing
             : Progress::storing;
}

void Derivation::end_trial(Storage& target) {
  if (stage_ != Stage::on_trial) return;
  stage_ = Stage::over;
  bool holds = false;
  tap().fault_in([&] {
    if (!are_sources_unchanged()) return;
    const std::uint64_t step = Core::Locked(tap().core).runtime().ledger().totals().steps;
    holds = prove_first(evidence(target, read_as_node), trust_.next_proof(step, true, false));
    if (holds) trust_.note_success();
  });
  trust_.has_steady_weight = holds;
  if (!holds) trust_.retire();
}

std::vector<Object> Derivation::read_sources(const std::function<Object(Saved&)>& read) const {
  std::vector<Object> values;
  for (const Source& source : sources_) {
    if (source.kind == Kind::weight && (is_spoilt_ || !is_intact(source))) refuse_changed(source);
    values.push_back(source.kind == Kind::saved ? read(Saved::Class::get(source.object)) : source.object);
    if (!has_memory(values.back())) {
      throw python::Error(PyExc_RuntimeError,
                          "libcomet needs a tensor whose memory has been freed. Set `recompute: none`.");
    }
  }
  return values;
}

Object Derivation::run(std::vector<Object> sources, Storage& target) const {
  const Object result = program_.run_as(target_, sources, unknown_);
  sources.clear();
  if (has_signs_) {
    const Object mask = target.allocate();
    const Buffer buffer = buffer_of(mask, target.device(), target.device().current_stream());
    with_core(buffer.size,
              [&](const Core::Locked& core) { core.runtime().restore_signs(target.id(), buffer); });
    result.call("clamp_min_"_name, least_positive(target_.type->type))
        .call("mul_"_name, target_.view_of(mask, target.device().object()));
  }
  return result.call("untyped_storage"_name);
}

}  // namespace comet::pytorch
