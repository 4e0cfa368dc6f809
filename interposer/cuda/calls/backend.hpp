// A shadow of cuDNN's backend descriptors, whose attributes cannot all be read back.
#pragma once

#include <map>
#include <memory>
#include <optional>

#include "interposer/cuda/calls/call.hpp"
#include "interposer/cuda/calls/operation.hpp"

namespace comet::tap {

/// Not thread-safe.
class Backend {
 public:
  /// After a call that created, set or read a descriptor has succeeded, or before one that destroys it.
  void note(const Call& call);
  /// Of cudnnBackendExecute. Only a graph that is one convolution has known operands.
  [[nodiscard]] Operation describe(const Call& call, CUstream_st* stream) const;

 private:
  struct Node;
  [[nodiscard]] std::shared_ptr<Node> find(const void* descriptor) const;
  void note_set(const Call& call);
  void note_get(const Call& call);
  /// Of a graph's only operation, and the variant pack that it runs with. The workspace is left out.
  [[nodiscard]] static std::optional<Operation> describe_convolution(const Node& only, const Node& pack);

  std::map<const void*, std::shared_ptr<Node>> nodes_;
};

}  // namespace comet::tap
