#include "interposer/torch/backward.hpp"

#include <exception>
#include <optional>
#include <utility>
#include <vector>

#include "interposer/torch/hooks/labels.hpp"
#include "interposer/torch/hooks/saved.hpp"
#include "interposer/torch/hooks/tap.hpp"
#include "interposer/torch/pytorch/unseen.hpp"
#include "interposer/torch/sampling/sampling.hpp"

namespace comet::pytorch {
namespace {

/// An output is a tensor, or an edge of the graph.
std::vector<Object> roots_of(const Object& outputs) {
  auto roots = outputs.as<std::vector<Object>>();
  for (Object& each : roots)
    each = each.attr(each.inherits(internals().tensor_class) ? "grad_fn"_name : "node"_name);
  return roots;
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
  void begin(const Object& outputs, bool creates_graph) {
    is_paused_ = this_thread().pauses > 0;
    if (is_paused_) ++tap().paused_passes;
    const Unseen unseen;
    if (!unseen.is_traced() && tap().is_working)
      tap().run_guarded([&] { announce(roots_of(outputs), creates_graph); });
  }

  /// It may be called after a `begin` that threw.
  void end(bool is_complete) {
    if (is_paused_) --tap().paused_passes;
    if (!is_announced_) return;
    const Unseen unseen;
    tap().run_guarded([&] { conclude(is_complete); });
  }

 private:
  void announce(const std::vector<Object>& roots, bool creates_graph) {
    const NodeNumber next = internals().next_node_number();
    complete_graph(roots, next);
    this_thread().checkpoints.begin_backward(next, outer_node());
    if (internals().is_inside_backward()) {  // For the core it is part of the outer pass.
      offer_due();
      return;
    }
    if (Storage::count() == 0) return;
    tap().send_context();
    offer_all();
    keep_budget();
    // One pass at a time, and none whose own operators are being recorded.
    const bool can_sample = prepare_streams_for_backward() && tap().running_passes == 0 && !creates_graph &&
                            !internals().is_compiled_autograd();
    Core::Locked(tap().core).runtime().begin_backward();
    is_announced_ = true;
    ++tap().running_passes;
    if (can_sample) start_probe(roots);
  }

  static void conclude(bool is_complete) {
    --tap().running_passes;
    tap().needs_context = true;
    ProbeOutcome probe;
    try {
      probe = finish_probe();
    } catch (const std::exception&) {
      end_in_core(false, 0);
      throw;
    }
    end_in_core(is_complete && !probe.failed, probe.seconds);
    offer_due();
    catch_up_with_sample();
  }

  bool is_paused_ = false;
  bool is_announced_ = false;
};

}  // namespace

Object run_backward(const Object& run, const Object& arguments, const Object& keywords, bool creates_graph) {
  BackwardPass pass;
  Object result;
  try {
    pass.begin(arguments[0], creates_graph);
    result = run.apply(arguments, keywords);
  } catch (const std::exception&) {
    pass.end(false);
    throw;
  }
  pass.end(true);
  return result;
}

}  // namespace comet::pytorch
