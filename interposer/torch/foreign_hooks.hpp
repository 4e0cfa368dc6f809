// Tells the user when the script's own saved-tensor hooks leave the library nothing to do.
#pragma once

namespace comet::pytorch {

/// This thread has put a pair of hooks on its stack, or taken one off. `is_foreign` is false for ours, and
/// for those of a checkpoint, which saves through ours.
void note_hooks_pushed(bool is_foreign);
void note_hooks_popped();

/// As a backward pass starts: warns if most of the graph since the last one was made under foreign hooks.
void review_foreign_hooks();

}  // namespace comet::pytorch
