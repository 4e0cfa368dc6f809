// The device that a saved storage is on, and the CUDA streams and graphs that may be using it.
#pragma once

#include <memory>
#include <vector>

#include "interposer/torch/pytorch/internals.hpp"
#include "interposer/torch/pytorch/layout.hpp"
#include "interposer/torch/pytorch/unseen.hpp"
#include "runtime/device.hpp"

namespace comet::pytorch {

/// For a Buffer on a device that the core leaves alone.
inline constexpr int other_device = -2;

/// One of PyTorch's devices. There is one object for each, and it is never destroyed.
class TorchDevice {
 public:
  /// Of a tensor or a storage.
  static TorchDevice& of(const Object& memory);

  [[nodiscard]] const Object& object() const { return device_; }
  /// As the core knows it: `host_device`, a CUDA device's number, or `other_device`.
  [[nodiscard]] int number() const { return number_; }
  [[nodiscard]] bool is_cuda() const { return number_ >= 0; }
  /// Whether PyTorch takes it for the CPU.
  [[nodiscard]] bool is_cpu() const { return is_cpu_; }
  /// Null on the host. In a backward node's hooks, the engine makes it the node's.
  [[nodiscard]] void* current_stream() const;
  [[nodiscard]] bool is_capturing() const;
  /// A tensor with no values, which a saved tensor is pointed at while its memory is released.
  const Object& nothing(const ValueType& type);
  /// Runs the kernels' self-test, the first time. It waits, with no lock held.
  void test_once();

 private:
  explicit TorchDevice(Object device);

  Object device_;
  int number_ = other_device;
  bool is_cpu_ = false, is_tested_ = false;
  Object current_stream_, is_capturing_;
  std::vector<std::pair<const ValueType*, Object>> nothing_;
};

/// A CUDA stream, for as long as a tensor that was saved on it lives.
struct Stream {
  const TorchDevice& device;
  void* handle;
  Object object;
};

/// All work on a saved storage goes to the stream that saved it, which is where backward reads it. On the
/// host none of this does anything.
class StreamUse {
 public:
  explicit StreamUse(TorchDevice& device);

  void note_save();
  void note_unpack();
  /// `view` is about to be read on the current stream.
  void note_read(const Object& view) const;
  /// The storage is about to be freed.
  void note_release(const Object& storage) const;
  /// Throws if a CUDA graph is being captured, as it would replay what happens only now.
  void note_restore();

  /// Whether it must stay where it is, since two streams or a CUDA graph use it.
  [[nodiscard]] bool must_stay() const { return !other_users_.empty(); }
  /// Makes its stream the current one, until `scope` ends. PyTorch allocates for that.
  void make_current(With& scope) const;
  [[nodiscard]] void* handle() const { return own_ ? own_->handle : nullptr; }

 private:
  [[nodiscard]] bool is_current() const { return !own_ || device_.current_stream() == own_->handle; }

  TorchDevice& device_;
  std::shared_ptr<Stream> own_;
  std::vector<std::shared_ptr<Stream>> other_users_;
  bool was_restored_ = false;
};

/// Tells the core the devices' peak memory, and returns whether the pass that begins may be sampled.
bool prepare_streams_for_backward();

}  // namespace comet::pytorch
