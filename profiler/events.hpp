// What the runtime tells the report. docs/reports.md gives the JSON form of each.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace comet {

/// Why bytes that only autograd holds were not compressed.
enum class Reason : std::uint8_t {
  small,           ///< Under `min_tensor_size`.
  low_ratio,       ///< May be lossy, but would shrink by less than `min_ratio`.
  must_be_exact,   ///< Its reader or the method needs every bit, and those do not shrink.
  unknown_reader,  ///< Exact because its reader is unknown, and does not shrink.
  weight,          ///< A copy or a function of a weight.
  rule,            ///< A rule of the policy said so.
  observing,       ///< `method: observe`.
  unsupported,     ///< On a device, or in a kind of memory, that the library leaves alone.
  within_budget,   ///< `memory_limit` or `memory_budget` has room for it.
  short_lived,     ///< Backward needs it before its memory could serve another tensor.
  other_use,       ///< Code that the CUDA tap cannot follow uses it too.
  device_full,     ///< There is no room for its stored bytes.
  fault,           ///< Storing it failed.
};
inline constexpr std::size_t reason_count = static_cast<std::size_t>(Reason::fault) + 1;
using BytesByReason = std::array<std::uint64_t, reason_count>;

/// Taken as backward starts. Times are totals since the run began.
struct StepEvent {
  std::uint64_t step = 0;  ///< From 1.
  std::uint64_t saved_bytes = 0;
  std::uint64_t stored_bytes = 0;
  std::optional<std::uint64_t> estimated_bytes;  ///< `observe`: what `auto` would store.
  BytesByReason uncompressed{};
  std::uint64_t in_use_bytes = 0;  ///< Saved, but held by the program too. In neither figure above.
  double encode_seconds = 0;
  double decode_seconds = 0;
  double sampling_seconds = 0;
  std::uint64_t recomputed_bytes = 0;  ///< Of `saved_bytes`: what recipes stand in for.
  double recompute_seconds = 0;        ///< To check recipes, and to run them.
  std::uint64_t moved_bytes = 0;       ///< Stored off the device, and so not in `stored_bytes`.
  std::optional<std::uint64_t> device_peak_bytes;
};

/// One place in the model that saves a tensor, in one step. A storage counts toward one place alone.
struct PlaceEvent {
  std::uint32_t id = 0;
  std::string module, source, op, field, role;
  std::vector<std::int64_t> shape;
  std::string type, encoding;
  std::optional<double> relative_bound, absolute_bound, largest_error;
  std::optional<double> noise_share;  ///< Of `gradient_noise`.
  std::uint64_t tensors = 0;
  std::uint64_t saved_bytes = 0;
  std::uint64_t stored_bytes = 0;
  std::optional<std::uint64_t> estimated_bytes;
  std::optional<Reason> reason;
  double encode_seconds = 0;
  double decode_seconds = 0;
  std::map<std::string, double> figures;  ///< The method's own, such as `predicted_deviation`.
  std::vector<std::string> kernels;       ///< The program's own that are given it, and that no rule names.
};

/// One change in a storage's life.
struct Moment {
  enum class Kind : std::uint8_t { saved, idle, encoded, decoded, dropped, freed, backward };
  Kind kind = Kind::saved;
  double seconds = 0;   ///< When it began, since the step did.
  double duration = 0;  ///< Of codec work.
  std::uint64_t tensor = 0;
  std::uint32_t place = 0;
  std::uint64_t bytes = 0;        ///< The storage's size; for `encoded`, its stored size.
  std::uint64_t plain_bytes = 0;  ///< Afterwards: what all saved storages would take with no compression.
  std::uint64_t held_bytes = 0;   ///< Afterwards: what they do take, restored copies included.
};

/// The kernels that the program launched in one step, in order.
struct KernelLog {
  struct Launch {
    std::uint32_t name = 0;  ///< An index into `names`.
    double seconds = 0;      ///< When the host queued it, since the step began.
  };
  std::string source;          ///< "cupti" or "hooks".
  std::uint64_t launches = 0;  ///< `order` may hold only the first so many.
  std::uint64_t period = 0;    ///< In launches, as of the learning steps; 0 if none was found.
  std::vector<std::string> names;
  std::vector<Launch> order;
};

/// A close look at one step, written as its backward ends.
struct DetailEvent {
  std::uint64_t step = 0;
  std::vector<PlaceEvent> places;
  std::vector<Moment> timeline;
  std::optional<PlaceEvent> largest_in_use;  ///< The largest tensor of `StepEvent::in_use_bytes`.
  std::optional<KernelLog> kernels;
};

/// The outcome of one sample of the gradients.
struct SampleEvent {
  std::uint64_t step = 0;
  std::string cause;  ///< "schedule", "drift", "out_of_range", "over_budget" or "non_finite".
  std::optional<double> measured_noise, planned_noise;
  std::string action;  ///< In words, where bounds were tightened at once.
};

/// Totals over the run.
struct ExitEvent {
  std::uint64_t steps = 0;
  std::uint64_t tensors_stored = 0;
  double encode_seconds = 0;
  double decode_seconds = 0;
  double sampling_seconds = 0;
  double recompute_seconds = 0;
};

}  // namespace comet
