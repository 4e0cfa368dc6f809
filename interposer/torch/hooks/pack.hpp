// The hook that autograd calls as it saves a tensor, and the other ways in which one comes to be followed.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "interposer/torch/hooks/saved.hpp"

namespace comet::pytorch {

/// Returns the `Saved` that autograd is to hold.
Object pack(const Object& tensor);

/// One reader of a tensor that is saved outside autograd's hooks.
struct KnownReader {
  std::string op;
  Reader reader;
  std::string field;
};

/// Stores `tensor` at once, for a caller that is about to overwrite it, as a compiled graph may. The core
/// reads it where it lies, and is done with it in the order of its stream. Returns a `Saved` for each reader;
/// or, if the tap is paused or has a fault, one that holds a copy. Needs `Unseen`.
std::vector<Object> store_now(const Object& tensor, CallSite& site, std::span<const KnownReader> readers);

}  // namespace comet::pytorch
