// The order of use: who reads each forward activation, and when. From that follows whether it is stored, in
// which roles, when it is fetched again, and when its memory can go.
//
// It serves a tap that is not told what a step saves for backward, and so learns it from earlier steps.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "policy/operators/operator.hpp"
#include "policy/policy.hpp"
#include "profiler/events.hpp"
#include "runtime/graph/layer_position.hpp"
#include "runtime/graph/prefetches.hpp"

namespace comet {

/// Time on one thread: in layers' calls, and in kernels of any origin.
struct CallTime {
  std::uint64_t calls = 0, kernels = 0;
};

/// A call is about to use a buffer that holds an activation. The names must outlive the UseOrder.
struct FieldUse {
  Direction direction = Direction::neither;
  std::string_view op_name, field_name;  ///< As rules and reports show them.
  const Operator* op = &unlisted_operator();
  std::string_view field;       ///< As the operator's row has it.
  bool is_same_tensor = false;  ///< Whether the call takes the buffer to have the size and type that it had.
  bool may_write = false;
  bool is_kernel = false;  ///< One of the program's own, which may do anything with the buffer.
};

/// What is remembered of a FieldUse.
struct ActivationReader {
  std::optional<Site> site;  ///< Absent unless the call is part of backward.
  std::string_view op_name, field_name;
  const Operator* op = nullptr;  ///< Null, with no `field`, where the table does not apply.
  std::string_view field;
  Role role = Role::delicate;
  bool is_kernel = false;

  bool operator==(const ActivationReader&) const = default;
};

/// One activation's values: from the last forward call that had them, until they are overwritten or freed.
/// The tap keeps it with the buffer, and only UseOrder changes it.
struct Lifetime {
  BufferId buffer = 0;
  Site key = 0;  ///< Names the activation from step to step.
  CallTime start, until_first_use;
  Site before_first_use = 0;
  std::vector<ActivationReader> uses;
  std::optional<Site> prefetch_after;  ///< Set while a prefetch is scheduled.
};

/// What the policy needs to know of an activation, besides its readers.
struct ActivationFacts {
  std::string source;  ///< As reports show it.
  std::span<const std::int64_t> shape, strides;
  bool is_program_data =
      false;  ///< Whether the program uploaded it, so that no later step computes it afresh.
};

/// Not thread-safe. `position` and `kernels` tell where the calling thread is.
class UseOrder {
 public:
  struct Outcome {
    bool was_expected = false;
    /// The values go on to a use that storing cannot allow for. The lifetime has ended, and is to be dropped.
    bool has_ended = false;
  };

  /// The latest call, a forward one, has left an activation in `field`.
  [[nodiscard]] static Lifetime begin(BufferId buffer, std::string_view field, const LayerPosition& position,
                                      std::uint64_t kernels);
  /// A kernel in the forward pass must have exact values, and may leave others. So it turns the lifetime into
  /// a new one. From backward on, a kernel is one more reader, until a forward call has the buffer again.
  [[nodiscard]] Outcome note_use(Lifetime& lifetime, const FieldUse& use, const LayerPosition& position,
                                 std::uint64_t kernels);
  /// The values have been overwritten or freed.
  void end(Lifetime& lifetime);

  /// Whether backward has read this activation in the same way twice in a row.
  [[nodiscard]] bool is_known(const Lifetime& lifetime) const { return find_known(lifetime) != nullptr; }
  /// Whether it is known, and all of its usual readers have come.
  [[nodiscard]] bool is_past_last_use(const Lifetime& lifetime) const;

  /// Of a known activation: all who have ever read it. Each gets a place in `policy` the first time.
  std::vector<Reader> readers_of(const Lifetime& lifetime, const ActivationFacts& facts, Policy& policy);
  /// Of a known activation: why it should not be stored.
  [[nodiscard]] std::optional<Reason> reason_to_leave(const Lifetime& lifetime) const;
  /// Of a known activation that is being stored: has `next_prefetch` name it one call before its first use.
  void schedule_prefetch(Lifetime& lifetime);
  /// Takes one of the buffers that are to be restored after the latest call.
  std::optional<BufferId> next_prefetch(const LayerPosition& position) {
    return prefetches_.take(position.current());
  }

 private:
  /// What the earlier lifetimes of one activation have shown.
  struct History {
    std::size_t number = 0;  ///< Counts the activations that backward reads, in the order of forward.
    std::vector<ActivationReader> latest_uses;
    unsigned repeats = 0;                       ///< How many lifetimes in a row had `latest_uses`.
    std::vector<ActivationReader> all_readers;  ///< A reader that came once may come again.
    std::vector<PlaceId> places;                ///< For the first so many of `all_readers`.
    bool has_other_use = false;  ///< Code that is not understood, or a later forward call, has used it.
    CallTime until_first_use;
    Site before_first_use = 0;

    [[nodiscard]] bool has_reader(const ActivationReader& reader) const;
  };

  [[nodiscard]] const History* find_known(const Lifetime& lifetime) const;
  void learn(const Lifetime& lifetime, bool has_other_use);
  void cancel_prefetch(Lifetime& lifetime) { prefetches_.cancel(lifetime.buffer, lifetime.prefetch_after); }

  std::map<Site, History> histories_;
  Prefetches prefetches_;
  std::size_t numbered_ = 0;
};

}  // namespace comet
