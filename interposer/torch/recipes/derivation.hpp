// The recipe for one saved storage, with all that it reads. It needs the tap's lock, and `Unseen`.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <vector>

#include "interposer/torch/hooks/saved.hpp"
#include "interposer/torch/recipes/program.hpp"
#include "interposer/torch/recipes/proofs.hpp"

namespace comet::pytorch {

/// A tensor that a recipe reads.
struct Source {
  enum class Kind : std::uint8_t {
    saved,   ///< The recipe's own `Saved` of a storage that the core follows.
    copy,    ///< A small tensor. The recipe has a copy, which nothing can change.
    weight,  ///< An alias of a large one that the model holds.
  };

  Kind kind = Kind::copy;
  Object object;
  // These two are of a weight.
  std::int64_t version = 0;
  std::uint64_t fingerprint = 0;
};

/// A hash of a few of a host tensor's values, which shows most writes through `.data`. 0 on any other device.
std::uint64_t fingerprint_of(const Object& weight);

class Derivation {
 public:
  /// `target` fills its storage.
  Derivation(const Recipe& recipe, Program program, std::vector<Source> sources, Layout target,
             CallSite& site);

  enum class Progress : std::uint8_t {
    waiting,    ///< Ask again later.
    releasing,  ///< The storage's memory can go.
    storing,    ///< It is to be offered to the core like any other.
    failed,     ///< The same, and the recipe is of no more use.
  };
  /// Tries to prove it. Only autograd holds `target`. `last_call` is as for `Runtime::offer`.
  Progress advance(Storage& target, bool last_call);
  /// Whether it stands in for its storage; or would, under `observe`.
  [[nodiscard]] bool is_proved() const { return stage_ == Stage::proved; }
  [[nodiscard]] bool is_pending() const { return stage_ == Stage::pending; }
  [[nodiscard]] RecipeKind kind() const { return kind_; }
  [[nodiscard]] bool reads_weight() const;
  /// `storages` are the sorted addresses of PyTorch's.
  [[nodiscard]] bool reads_weight_among(std::span<const std::uintptr_t> storages) const;
  /// As backward reads `target`, which has its memory. In its first step, a recipe that reads a weight is
  /// tried then.
  void end_trial(Storage& target);

  /// Its weight is about to change in a way that nothing will show. From now on, running it raises.
  void spoil() { is_spoilt_ = true; }

  /// The `Saved` of each source that the core follows.
  [[nodiscard]] std::vector<Saved*> saved_sources() const;
  /// The values of each source. `read` gives those of one that the core follows.
  [[nodiscard]] std::vector<Object> read_sources(const std::function<Object(Saved&)>& read) const;
  /// What it makes of those, in a new `UntypedStorage` for `target`.
  [[nodiscard]] Object run(std::vector<Object> sources, Storage& target) const;
  /// Compares `memory`, which `run` gave, with the few values that a costly recipe keeps of `target`.
  void check_against_witness(const Object& memory, Storage& target);

 private:
  enum class Stage : std::uint8_t { pending, on_trial, proved, over };

  [[nodiscard]] bool is_costly() const { return comet::is_costly(kind_); }
  [[nodiscard]] Runtime::Derivability ask_core(const Storage& target) const;
  Progress begin_trial(const Reader& of_sources, RecipeChain later);
  void store_signs(Storage& target);
  [[nodiscard]] bool are_sources_unchanged() const;
  [[nodiscard]] Evidence evidence(Storage& target, const std::function<Object(Saved&)>& read) const;
  bool prove(const Evidence& whole, Storage& target, const Proof& proof);
  bool prove_first(const Evidence& whole, const Proof& proof);
  [[nodiscard]] Object witness_in(const Object& memory, const Storage& target) const;
  void check_later(const Object& differs, Storage& target);
  void label_sources(const Reader& reader, RecipeChain chain);
  [[nodiscard]] std::size_t own_bytes() const;

  Program program_;
  std::vector<Source> sources_;
  Layout target_;
  CallSite& site_;
  Trust& trust_;
  const Operator* reader_of_unknown_;
  RecipeKind kind_;
  Slicing slicing_;
  bool ends_in_relu_;
  bool has_signs_ = false;  ///< Whether the core has a mask of the result's positive values.
  bool is_sampled_ = true;  ///< Whether the error of its sources is one that samples measure.
  Object witness_;
  bool is_spoilt_ = false;
  double unknown_ = 0;  ///< As it was proved.
  Stage stage_ = Stage::pending;
};

}  // namespace comet::pytorch
