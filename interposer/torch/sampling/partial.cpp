#include "interposer/torch/sampling/partial.hpp"

#include <algorithm>
#include <cstddef>

#include "interposer/torch/pytorch/unseen.hpp"
#include "interposer/torch/sampling/tensors.hpp"

namespace comet::pytorch {
namespace {

void call_deferred(Deferred& deferred, const Object& /*gradient*/) { deferred.work(); }

}  // namespace

void with_all_results(const Gradients& gradients, const std::function<void()>& work) {
  const Unseen unseen;
  const auto gradient = std::ranges::find_if(gradients, is_differentiable);
  if (gradient == gradients.end()) return work();
  const Object hook =
      python::bind_first<&call_deferred>("deferred", python::Class<Deferred>::create(Deferred{work}));
  arithmetic().call("call_in_whole_pass"_name, hook, *gradient);
}

Gradients complete_results(const Rerun& rerun, Gradients results) {
  if (!rerun.is_possible()) return results;
  const Gradients all = rerun.run(rerun.gradients());
  for (std::size_t input = 0; input < std::min(all.size(), results.size()); ++input) {
    if (results[input].is_none()) results[input] = all[input];
  }
  return results;
}

}  // namespace comet::pytorch
