#include "interposer/torch/hooks/absence.hpp"

#include <cstdint>
#include <utility>

namespace comet::pytorch {
namespace {

// The first passes keep the hooks, and then one in this many, to see whether they save anything. It is prime,
// so that it falls on each of a step's passes in turn.
constexpr std::uint64_t watch_interval = 17;

// The GIL guards these.
bool do_passes_save = false;
std::uint64_t passes = 0;

}  // namespace

void expect_saves_in_backward() { do_passes_save = true; }

void HookAbsence::begin() {
  const Internals& torch = internals();
  const bool is_watched = ++passes < watch_interval || passes % watch_interval == 0;
  if (do_passes_save || is_watched || !torch.top_hooks) return;
  Object top = torch.top_hooks(true);
  if (top.is_none() || !top[0].is(torch.imported("comet_runtime._native"_name).attr("pack"_name))) return;
  torch.pop_hooks();
  hooks_ = std::move(top);
}

void HookAbsence::end() {
  if (const Object hooks = std::exchange(hooks_, {})) internals().push_hooks.apply(hooks);
}

}  // namespace comet::pytorch
