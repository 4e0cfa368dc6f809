// Tells the core how much memory the job takes, and has it shrink tensors until `memory_limit` and
// `memory_budget` are met. All of it needs the tap's lock, and `Unseen`.
#pragma once

namespace comet::pytorch {

/// Does nothing unless there is a limit.
void read_memory();
/// It reads the memory first, if the core wants that.
void make_fit();

}  // namespace comet::pytorch
