#include "runtime/graph/checkpoints.hpp"

#include <numeric>
#include <utility>

#include "policy/graph/readers.hpp"

namespace comet {
namespace {

// Two streams of blocks may take turns, so a region's result can be needed only a few regions later.
constexpr std::size_t most_open_regions = 8;

}  // namespace

void Checkpoints::Region::close(NodeNumber first_after) {
  end = first_after;
  if (first_after - start > StepGraph::capacity) {
    role = Role::delicate;
    return;
  }
  missing.resize(first_after - start);
  std::iota(missing.begin(), missing.end(), start);
}

void Checkpoints::Region::judge_new_nodes(const Graph& graph) {
  std::erase_if(missing, [&](NodeNumber number) {
    if (const Node* node = graph.find(number)) {
      role = stricter_checkpoint_role(role, checkpoint_role_for(graph, *node));
      return true;
    }
    const Node* previous = number > start ? graph.find(number - 1) : nullptr;
    return previous != nullptr && previous->op->is(trait::copies_input_in_place);
  });
}

void Checkpoints::label(Save input, Role role) {
  CallSite& site = *input.site;
  // The region's own code reads it, and may write to it.
  sites_.label(input.handle, site, site.field("Checkpoint", "input"),
               {.role = site.feeds_loss ? Role::delicate : role, .may_write = true});
}

void Checkpoints::note_save(Saver saver, NodeNumber first_incomplete) {
  if (open_.empty() || saver == Saver::reentrant_checkpoint) return;
  // Between two inputs of one region, a view whose base has changed gets a new node.
  const Region& last = open_.back();
  if (saver == Saver::checkpoint && !last.end && first_incomplete == last.start + 1) return;
  settle(first_incomplete, most_open_regions);
}

void Checkpoints::add_input(Save save, Saver saver, bool is_activation, NodeNumber first_incomplete,
                            NodeNumber next) {
  if (!is_activation) {
    label(save, Role::delicate);
  } else if (saver == Saver::checkpoint) {
    if (open_.empty() || open_.back().end) open_.push_back({.start = next});
    open_.back().inputs.push_back(save);
  } else {
    label(save, save.site->checkpoint_role.value_or(Role::delicate));
    if (!save.site->checkpoint_role) sites_.await_region(first_incomplete, *save.site);
  }
}

void Checkpoints::settle(NodeNumber end, std::size_t most_open) {
  if (Region& last = open_.back(); !last.end && end > last.start) last.close(end);
  std::size_t newer = open_.size();
  for (Region& region : std::exchange(open_, {})) {
    --newer;
    region.judge_new_nodes(graph_);
    const bool is_decided = region.role == Role::delicate || (region.end && region.missing.empty());
    if (!is_decided && newer < most_open) {
      open_.push_back(std::move(region));
      continue;
    }
    for (const Save& input : region.inputs) label(input, region.end ? region.final_role() : Role::delicate);
  }
}

void Checkpoints::begin_backward(NodeNumber next, std::optional<NodeNumber> outer_node) {
  Region since_last_pass{.start = std::exchange(next_at_last_pass_, next)};
  if (!open_.empty()) settle(next, 0);
  if (!outer_node) return;
  const auto sites = sites_.take_awaiting(*outer_node);
  if (sites.empty()) return;
  since_last_pass.close(next);
  since_last_pass.judge_new_nodes(graph_);
  const Role role = since_last_pass.final_role();
  for (CallSite* site : sites) {
    site->checkpoint_role = stricter_checkpoint_role(role, site->checkpoint_role.value_or(role));
  }
}

}  // namespace comet
