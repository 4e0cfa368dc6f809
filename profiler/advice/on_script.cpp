// Proposals for what no policy shrinks: weights, gradients, optimizer state, and the tensors at work.
#include <algorithm>

#include "profiler/advice/proposals.hpp"
#include "profiler/advice/what_if.hpp"
#include "profiler/units.hpp"

namespace comet {
namespace {

using enum MemoryPart;

bool is_in_pass(const CoursePoint& point) {
  return point.phase == StepPhase::forward || point.phase == StepPhase::backward;
}

void on_micro_batch(const Rank& rank, Proposals& proposals) {
  const auto batch = batch_size_of(rank);
  if (batch == 1) return;
  const std::string size =
      batch ? ", from " + std::to_string(*batch) + " to " + std::to_string(*batch - *batch / 2) + "," : "";
  const double factor = batch ? share(*batch - *batch / 2, *batch) : 0.5;
  proposals.push_back(
      {{"micro_batch", "Halve the micro-batch" + size + " and accumulate the gradients of two.", "",
        "about the same time, if half a batch keeps the device busy"},
       [=](CoursePoint& point, const Surroundings& around) {
         scale_batch(point, factor);
         // The second pass runs beside the first one's gradients, and adds each new one to them.
         if (is_in_pass(point)) point[gradients] = around.most[gradients] + around.new_gradients;
       }});
}

/// The most that the optimizer's step is taken to hold at work. It makes up to two copies of each weight, and
/// does so in every step. What is above that is something else's, such as an evaluation's.
std::uint64_t most_temporaries(const WholePeak& peak) {
  std::uint64_t least = UINT64_MAX;
  for (const WatchedStep& step : peak.steps()) {
    std::uint64_t most = 0;
    for (const CoursePoint& point : step.course) {
      if (point.phase == StepPhase::optimizer)
        most = std::max(most, std::min(point[working], 2 * point[gradients]));
    }
    if (most > 0) least = std::min(least, most);
  }
  return least == UINT64_MAX ? 0 : least + least / 4;
}

void on_between_steps(const Rank& rank, const WholePeak& peak, Proposals& proposals) {
  const std::uint64_t temporaries = most_temporaries(peak);
  const auto is_optimizers = [=](const CoursePoint& point) {
    return point.phase == StepPhase::optimizer && point[working] <= temporaries;
  };
  proposals.push_back(
      {{"between_steps",
        "Work outside the training step, such as an evaluation or a checkpoint's copy, holds the most. "
        "Do it in smaller pieces, and keep no outputs on the device.",
        "", "about the same time"},
       [=](CoursePoint& point, const Surroundings& /*around*/) {
         if (!is_in_pass(point) && !is_optimizers(point)) point[working] = 0;
       }});

  const ModelFacts& model = rank.memory.model;
  const bool can_be_fused = model.optimizer == "Adam" || model.optimizer == "AdamW" ||
                            model.optimizer == "SGD" || model.optimizer == "Adagrad";
  if (model.is_fused || !can_be_fused) return;
  proposals.push_back(
      {{"fused_optimizer", model.optimizer + "'s step makes temporary copies of weights. Give it fused=True.",
        "", "less time"},
       [=](CoursePoint& point, const Surroundings& /*around*/) {
         if (is_optimizers(point)) point[working] = 0;
       }});
}

void on_narrow_optimizer(const Rank& rank, const WholePeak& peak, Proposals& proposals) {
  const ModelFacts& model = rank.memory.model;
  const std::uint64_t narrow =
      model.optimizer_values + model.optimizer_values / 64;  // With a scale for each 256.
  std::uint64_t state = 0;
  for (const WatchedStep& step : peak.steps()) state = std::max(state, step.course.back()[optimizer]);
  if (narrow == 0) return;
  proposals.push_back(
      {{"8bit_optimizer",
        model.optimizer + "'s state takes " + format_bytes(state) +
            ". Keep it in 8 bits, as the optimizers of bitsandbytes and torchao do.",
        "", "about the same time"},
       [=, is_on_host = !peak.is_on_device()](CoursePoint& point, const Surroundings& around) {
         // Only a GPU has fused kernels for it. The host unpacks each weight's state, and copies its
         // gradient.
         if (is_on_host && point.phase == StepPhase::optimizer && point[optimizer] > narrow)
           point[working] += scaled(around.largest_gradient, 1 + share(point[optimizer], point[gradients]));
         point[optimizer] = std::min(point[optimizer], narrow);
       }});
}

void on_bfloat16(const Rank& rank, const WholePeak& peak, Proposals& proposals) {
  const std::uint64_t wide = rank.memory.model.float32_weight_bytes;
  const double wide_share = std::min(share(wide, peak.parts()[weights]), 1.0);
  if (wide_share < 0.5) return;
  const bool are_activations_wide = usual_value_bits(rank) > 16;
  proposals.push_back({{"bfloat16",
                        "Keep the " + format_bytes(wide) +
                            " of float32 weights in bfloat16. Frozen weights bear that well. Trained ones "
                            "lose small updates, "
                            "unless the optimizer rounds stochastically.",
                        "", "less time on a device with bfloat16 arithmetic, and far more on one without"},
                       [=](CoursePoint& point, const Surroundings& /*around*/) {
                         for (const MemoryPart part : {weights, gradients, optimizer})
                           point[part] = scaled(point[part], 1 - wide_share / 2);
                         if (is_in_pass(point) && !are_activations_wide) return;
                         for (const MemoryPart part : {saved_in_use, saved_restored, working})
                           point[part] /= 2;
                       }});
}

void on_sharding(const Rank& rank, const WholePeak& peak, Proposals& proposals) {
  const Footprint& parts = peak.parts();
  const std::uint64_t world_size = rank.header.process.world_size;
  // A job on one device would need another, which is worth it only where nothing else fills the memory.
  const bool is_mostly_model = parts[weights] + parts[gradients] + parts[optimizer] > peak.bytes() / 2;
  if (rank.memory.model.is_sharded || (world_size < 2 && !is_mostly_model)) return;
  const std::uint64_t ranks = std::max<std::uint64_t>(world_size, 2);
  proposals.push_back(
      {{"sharding",
        "Shard weights, gradients and optimizer state over " + format_count(ranks, "device") + ", with FSDP.",
        "", "the time to gather each layer's weights"},
       [=](CoursePoint& point, const Surroundings& around) {
         for (const MemoryPart part : {weights, gradients, optimizer}) point[part] /= ranks;
         // The layer at work has its whole weight, and its whole gradient.
         if (is_in_pass(point)) point[working] += 2 * around.new_gradients;
       }});
}

void on_gaps(const WholePeak& peak, Proposals& proposals) {
  if (!peak.is_on_device()) return;
  proposals.push_back({{"expandable_segments",
                        "PyTorch's allocator leaves gaps between tensors. Set "
                        "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True.",
                        "", "about the same time"},
                       [](CoursePoint& point, const Surroundings& /*around*/) { point[slack] = 0; }});
}

void on_other_tensors(const WholePeak& peak, Proposals& proposals) {
  proposals.push_back(
      {{"other_tensors",
        "The script keeps " + format_bytes(peak.parts()[other_tensors]) +
            " of tensors that are no weights of the model. Look for a data set, the last step's "
            "outputs, a second model, or DDP's buckets, which gradient_as_bucket_view=True shares.",
        "", "the time to load what is needed again"},
       [](CoursePoint& point, const Surroundings& /*around*/) { point[other_tensors] = 0; }});
}

}  // namespace

void scale_batch(CoursePoint& point, double factor) {
  if (!is_in_pass(point)) return;
  for (const MemoryPart part : {saved_stored, saved_in_use, saved_restored, working, libcomet})
    point[part] = scaled(point[part], factor);
  point.plain_saved_bytes = scaled(point.plain_saved_bytes, factor);
}

void propose_script_changes(const Rank& rank, const WholePeak& peak, Proposals& proposals) {
  on_micro_batch(rank, proposals);
  on_between_steps(rank, peak, proposals);
  on_narrow_optimizer(rank, peak, proposals);
  on_bfloat16(rank, peak, proposals);
  on_sharding(rank, peak, proposals);
  on_gaps(peak, proposals);
  on_other_tensors(peak, proposals);
}

}  // namespace comet
