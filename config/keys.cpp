#include "config/keys.hpp"

namespace comet {
namespace {

// Each in the order of its enum.
constexpr std::array<std::string_view, 8> method_names{"auto", "lossless", "fixed",   "comet",
                                                       "acgc", "gist",     "observe", "off"};
constexpr std::array<std::string_view, 3> format_names{"auto", "entropy", "fixed_rate"};
constexpr std::array<std::string_view, 3> recompute_names{"auto", "none", "all"};
constexpr std::array<std::string_view, 3> offload_names{"auto", "none", "always"};
constexpr std::array<std::string_view, 3> tap_names{"auto", "torch", "cuda"};
constexpr std::array<std::string_view, 2> loss_names{"mean", "largest"};
constexpr std::array<std::string_view, 4> codec_names{"bounded", "autoquant", "autoquantz", "autocusz"};
constexpr std::array<std::string_view, 4> precision_names{"exact", "fp16", "fp10", "fp8"};

constexpr Range steps{1, 1e9};

template <class Enum>
slot::Choice choice(Enum& value, std::span<const std::string_view> names) {
  return {names, static_cast<std::size_t>(value), [&value](std::size_t i) { value = static_cast<Enum>(i); }};
}

}  // namespace

std::string_view name_of(Method method) { return method_names.at(static_cast<std::size_t>(method)); }

std::vector<Key> keys_of(Settings& settings) {
  Settings& s = settings;
  return {
      {"", "version", "The version of this format.", slot::Version{}},
      {"", "method", "How each tensor's encoding and bound are chosen.", choice(s.method, method_names)},
      {"", "gradient_noise", "auto: variance added to the gradient, over its variance between minibatches.",
       slot::Number{&s.gradient_noise, {0, 1, false}}},
      {"", "format", "entropy is smaller; fixed_rate never waits for a GPU, and auto takes it there.",
       choice(s.format, format_names)},
      {"", "recompute",
       "auto computes cheap operators again in backward, and more to fit; all, whole blocks.",
       choice(s.recompute, recompute_names)},
      {"", "offload", "Whether stored bytes move off the device; auto moves them only to fit.",
       choice(s.offload, offload_names)},
      {"", "offload_dir", "A directory on a fast disk, for bytes that move out of the host's memory.",
       slot::Directory{&s.offload_dir}},
      {"", "memory_limit",
       "Do only what it takes to keep the whole job within this size, or share of the device.",
       slot::SizeOrShare{&s.memory_limit}},
      {"", "memory_budget", "Compress only to keep saved tensors within this size, or share of the device.",
       slot::SizeOrShare{&s.memory_budget}},
      {"", "min_tensor_size", "A smaller tensor is left alone.", slot::Size{&s.min_tensor_size}},
      {"", "min_ratio", "A tensor that would shrink less is left alone; 0 stores everything.",
       slot::Number{&s.min_ratio, {0, 1000}}},
      {"", "host_pool_size", "The most freed host memory that is kept warm; 0 leaves the allocator alone.",
       slot::Size{&s.host_pool_size}},
      {"", "verify", "Decode right after encoding, and keep the original if any value misses its bound.",
       slot::Flag{&s.verify}},
      {"", "tap", "How tensors are found: by autograd, or by cuDNN calls; auto takes torch in Python.",
       choice(s.tap, tap_names)},
      {"", "fixed", "fixed: what every tensor gets whose readers all tolerate a bound.",
       slot::OneTreatment{&s.fixed}},
      {"comet", "interval", "The most steps between two samples.", slot::Count{&s.comet.interval, steps}},
      {"comet", "momentum_fraction",
       "The gradient's allowed deviation, over the mean magnitude of the momentum.",
       slot::Number{&s.comet.momentum_fraction, {0, 1, false}}},
      {"comet", "coefficient", "The paper's a, which ties a bound to the gradient's deviation.",
       slot::Number{&s.comet.coefficient, {0, 100, false}}},
      {"comet", "loss", "The paper's L: the output gradient's mean magnitude, or each sample's largest.",
       choice(s.comet.loss, loss_names)},
      {"comet", "spatial_correction", "Count the output positions that each weight's gradient sums over.",
       slot::Flag{&s.comet.spatial_correction}},
      {"comet", "lorenzo", "Predict each value from its neighbours, as SZ does.",
       slot::Flag{&s.comet.lorenzo}},
      {"acgc", "e2", "The paper's e^2: squared gradient error allowed, over the squared gradient.",
       slot::Number{&s.acgc.e2, {0, 100, false}}},
      {"acgc", "interval", "The most steps between two samples.", slot::Count{&s.acgc.interval, steps}},
      {"acgc", "window", "Samples in the moving average.", slot::Count{&s.acgc.window, {1, 10000}}},
      {"acgc", "codec", "How values are stored within their bound.", choice(s.acgc.codec, codec_names)},
      {"gist", "precision", "The precision of the tensors that no lossless encoding fits.",
       choice(s.gist.precision, precision_names)},
      {"", "rules", "Exceptions by module, op and field. The first match wins.", slot::Rules{&s.rules}},
  };
}

}  // namespace comet
