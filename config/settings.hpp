// The policy file, as values.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace comet {

enum class Method : std::uint8_t { automatic, lossless, fixed, comet, acgc, gist, observe, off };

/// The name that the policy file uses.
std::string_view name_of(Method method);

/// How bounded values are stored: in as few bytes as they allow, or in a number that is known beforehand.
enum class Format : std::uint8_t { automatic, entropy, fixed_rate };

/// Which saved tensors are computed again in backward, and not stored.
enum class Recompute : std::uint8_t { automatic, none, all };

/// When stored bytes leave their device, for the host's memory or a file.
enum class Offload : std::uint8_t { automatic, none, always };

enum class TapChoice : std::uint8_t { automatic, torch, cuda };

/// What a rule, or `method: fixed`, asks for.
struct Treatment {
  enum class Kind : std::uint8_t { exact, uncompressed, relative_bound, absolute_bound };
  Kind kind = Kind::exact;
  double bound = 0;
};

/// Shell-style patterns, all of which must match. An absent one matches anything.
struct Match {
  std::optional<std::string> module, op, field;
};

struct Rule {
  Match match;
  Treatment use;
};

struct CometSettings {
  /// What the paper's "average loss" is of a layer's output gradient: the mean of its magnitudes, or the
  /// batch's mean of each sample's largest.
  enum class Loss : std::uint8_t { mean, largest };
  std::uint64_t interval = 1000;    ///< The most steps between two samples.
  double momentum_fraction = 0.01;  ///< sigma over the mean magnitude of the momentum.
  double coefficient = 0.32;        ///< The paper's `a`.
  bool spatial_correction = false;
  bool lorenzo = true;
  Loss loss = Loss::mean;
};

struct AcgcSettings {
  enum class Codec : std::uint8_t { bounded, autoquant, autoquantz, autocusz };
  double e2 = 1;
  std::uint64_t interval = 100;  ///< The most steps between two samples.
  std::uint64_t window = 10;     ///< Samples in the moving average.
  Codec codec = Codec::bounded;
};

struct GistSettings {
  enum class Precision : std::uint8_t { exact, fp16, fp10, fp8 };
  Precision precision = Precision::fp16;
};

/// An amount of memory: so many bytes, or a share of the device's. Both 0 for none.
struct Amount {
  std::uint64_t bytes = 0;
  double share = 0;

  [[nodiscard]] bool is_set() const { return bytes > 0 || share > 0; }
  /// In bytes, on a device of this size.
  [[nodiscard]] std::uint64_t on(std::uint64_t capacity) const {
    return bytes + static_cast<std::uint64_t>(share * static_cast<double>(capacity));
  }
};

struct Settings {
  std::string source = "auto";  ///< The preset's name or the file's path.
  Method method = Method::automatic;
  double gradient_noise = 0.02;
  Format format = Format::automatic;
  Recompute recompute = Recompute::automatic;
  Offload offload = Offload::automatic;
  std::string offload_dir;  ///< Empty for no file.
  Amount memory_limit;      ///< For the whole job.
  Amount memory_budget;     ///< For its saved tensors alone.
  std::uint64_t min_tensor_size = std::uint64_t{64} << 10;
  double min_ratio = 1.2;
  /// The most freed host memory that is kept warm. 0 leaves the framework's allocator alone.
  std::uint64_t host_pool_size = std::uint64_t{1} << 30;
  bool verify = false;
  TapChoice tap = TapChoice::automatic;
  Treatment fixed{Treatment::Kind::relative_bound, 0.125};
  CometSettings comet;
  AcgcSettings acgc;
  GistSettings gist;
  std::vector<Rule> rules;
};

}  // namespace comet
