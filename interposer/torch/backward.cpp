#include "interposer/torch/backward.hpp"

#include <exception>
#include <optional>
#include <utility>
#include <vector>

#include "interposer/torch/foreign_hooks.hpp"
#include "interposer/torch/graph/autograd.hpp"
#include "interposer/torch/hooks/absence.hpp"
#include "interposer/torch/hooks/fitting.hpp"
#include "interposer/torch/hooks/labels.hpp"
#include "interposer/torch/hooks/saved.hpp"
#include "interposer/torch/hooks/tap.hpp"
#include "interposer/torch/memory/footprint.hpp"
#include "interposer/torch/pass_request.hpp"
#include "interposer/torch/pytorch/unseen.hpp"
#include "interposer/torch/sampling/sampling.hpp"
#include "policy/probe/partial_passes.hpp"

namespace comet::pytorch {
namespace {

// The GIL guards it.
int passes_from_python = 0;

/// By the numbers of this thread's nodes.
thread_local SplitPasses split_passes;

std::vector<NodeNumber> numbers_of(std::span<const Object> roots) {
  std::vector<NodeNumber> numbers;
  for (const Object& root : roots) {
    const Input input = input_from(root);
    if (input.kind == Input::Kind::node) numbers.push_back(input.node);
  }
  return numbers;
}

/// Whether it is a weight pass, which only finishes the step of an input pass. It notes the latter.
bool finishes_split_pass(const PassRequest& request) {
  if (request.wanted.empty() || request.creates_graph) return false;
  const std::vector<NodeNumber> roots = numbers_of(request.roots);
  if (request.names_parameter()) return split_passes.were_run(roots);
  if (request.keeps_graph) split_passes.note_input_pass(this_thread().step.graph(), roots);
  return false;
}

/// The node that this thread's engine is running, if the pass starts inside another.
std::optional<NodeNumber> outer_node() {
  const Object node = internals().current_node();
  return node.is_none() ? std::nullopt : std::optional(number_of(node));
}

/// The first sample of a place is learnt from before the next step.
void catch_up_with_sample() {
  while (true) {
    std::shared_ptr<Fence> obstacle;
    {
      const Core::Locked core(tap().core);
      const Stopwatch clock;
      obstacle = core.sampler().catch_up();
      core.runtime().ledger().add_sampling(clock.seconds());
    }
    if (!obstacle) return;
    tap().wait_for(std::move(obstacle));
  }
}

void end_in_core(bool teaches, double probe_seconds) {
  const Core::Locked core(tap().core);
  const Stopwatch clock;
  Ledger& ledger = core.runtime().ledger();
  core.sampler().end(teaches, ledger.totals().steps);
  ledger.add_sampling(probe_seconds + clock.seconds());
  core.runtime().end_backward();
}

class BackwardPass {
 public:
  void begin(const Object& arguments, const Object& keywords) {
    ++passes_from_python;
    is_paused_ = this_thread().pauses > 0;
    if (is_paused_) ++tap().paused_passes;
    const Unseen unseen;
    if (unseen.is_traced() || !tap().is_working) return;
    tap().run_guarded([&] {
      if (const auto request = PassRequest::from(arguments, keywords)) announce(*request);
    });
  }

  /// It may be called after a `begin` that threw. `result` is the engine's, or empty if the pass failed.
  void end(const Object& result) {
    absence_.end();
    --passes_from_python;
    if (is_paused_) --tap().paused_passes;
    if (kind_ == Kind::unannounced) return;
    const Unseen unseen;
    tap().run_guarded([&] {
      if (kind_ == Kind::nested) return finish_nested_probe(*nested_, result);
      --tap().running_passes;
      kind_ == Kind::step ? conclude(static_cast<bool>(result)) : offer_due();
    });
  }

 private:
  enum class Kind : std::uint8_t {
    unannounced,
    step,
    weight_pass,
    nested,  ///< Inside a pass that is being sampled.
  };

  void announce(const PassRequest& request) {
    const NodeNumber next = internals().next_node_number();
    complete_graph(request.roots, next);
    this_thread().checkpoints.begin_backward(next, outer_node());
    if (internals().is_inside_backward()) return announce_nested(request);
    if (!is_paused_) review_foreign_hooks();
    if (Storage::count() == 0) return;
    if (finishes_split_pass(request)) {
      kind_ = Kind::weight_pass;
      ++tap().running_passes;
      return;
    }
    announce_step(request);
  }

  /// For the core it is part of the outer pass.
  void announce_nested(const PassRequest& request) {
    offer_due();
    if (tap().running_passes == 0) return;
    {
      const Core::Locked core(tap().core);
      core.sampler().begin_nested(core.runtime().records());
    }
    nested_ = start_nested_probe(request);
    if (nested_) kind_ = Kind::nested;
  }

  void announce_step(const PassRequest& request) {
    tap().send_context();
    offer_all();
    make_fit();
    read_memory();
    // One pass at a time, and none whose own operators are being recorded.
    const bool can_sample = prepare_streams_for_backward() && tap().running_passes == 0 &&
                            !request.creates_graph && !internals().is_compiled_autograd();
    {
      const Core::Locked core(tap().core);
      core.runtime().begin_backward();
      if (!can_sample) core.sampler().pass_over(core.runtime().records());
    }
    kind_ = Kind::step;
    ++tap().running_passes;
    if (can_sample) start_probe(request);
    const bool is_sampled = can_sample && Core::Locked(tap().core).sampler().is_sampling();
    // A sample runs code and fills buffers that the process has not needed yet.
    if (is_sampled) tap().core.pool().discard_warm();
    const Wanted wanted = Core::Locked(tap().core).peak_watch().begin_backward(is_sampled);
    observe_memory(wanted);
    if (can_sample) absence_.begin();
  }

  static void conclude(bool is_complete) {
    tap().needs_context = true;
    ProbeOutcome probe;
    try {
      probe = finish_probe();
      read_memory();
      const Wanted wanted = Core::Locked(tap().core).peak_watch().end_backward();
      observe_memory(wanted);
    } catch (const std::exception&) {
      end_in_core(false, 0);
      throw;
    }
    end_in_core(is_complete && !probe.failed, probe.seconds);
    offer_due();
    catch_up_with_sample();
  }

  bool is_paused_ = false;
  Kind kind_ = Kind::unannounced;
  std::shared_ptr<NestedPass> nested_;
  HookAbsence absence_;
};

}  // namespace

Object run_backward(const Object& run, const Object& arguments, const Object& keywords) {
  BackwardPass pass;
  Object result;
  try {
    pass.begin(arguments, keywords);
    result = run.apply(arguments, keywords);
  } catch (const std::exception&) {
    pass.end({});
    throw;
  }
  pass.end(result);
  return result;
}

void note_unannounced_read(TensorId tensor) {
  const Core::Locked core(tap().core);
  if (!core.sampler().note_unseen_read(core.runtime().records().at(tensor)) || passes_from_python > 0) return;
  core.report().warn("unseen_pass",
                     "a backward pass was started outside Python's engine, so its noise is not measured, and "
                     "tensors get cautious bounds");
}

}  // namespace comet::pytorch
