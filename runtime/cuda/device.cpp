#include "runtime/cuda/device.hpp"

#include <algorithm>
#include <map>
#include <utility>

#include "codec/codec.hpp"
#include "runtime/cuda/fixed_rate.hpp"
#include "runtime/cuda/segment.hpp"
#include "runtime/cuda/self_test.hpp"
#include "runtime/cuda/stored.hpp"
#include "runtime/cuda/sums.hpp"
#include "runtime/host/system_memory.hpp"

namespace comet::cuda {
namespace {

// Perturbing takes scratch for the worst case, so that it need not wait for a size. This keeps that small.
constexpr std::size_t perturbed_values = 1024 * tile_values;

}  // namespace

bool host_can_spare(std::size_t bytes) {
  const HostMemory memory = host_memory();
  return memory.room >= bytes + memory.capacity / 8;
}

CudaDevice::CudaDevice(int number, Options options) : number_(number), options_(std::move(options)) {}

bool CudaDevice::accepts(const Buffer& buffer) {
  if (buffer.size == 0 || given_up_ || (context_ && context_->has_failed())) return false;
  if (accepted_streams_.contains(buffer.stream)) return true;
  try {
    const Context::RelaxedScope scope(context());
    if (context_->is_capturing(static_cast<CUstream_st*>(buffer.stream))) return false;
    if (!context_->holds(buffer)) {
      throw std::runtime_error("a tensor's memory or stream is not of the device's primary context");
    }
    if (!tested_) self_test(Queue(*context_, buffer.stream));
    tested_ = true;
    accepted_streams_.insert(buffer.stream);
    return true;
  } catch (const std::exception& error) {
    // The program is out of memory too, and may go on with a smaller batch.
    if (dynamic_cast<const OutOfMemory*>(&error) != nullptr && !(context_ && context_->has_failed()))
      return false;
    given_up_ = true;
    options_.warn("tensors on CUDA device " + std::to_string(number_) +
                  " stay uncompressed: " + error.what());
    return false;
  }
}

Context& CudaDevice::context() {
  if (!context_) context_ = std::make_unique<Context>(number_, options_.image, options_.allocator);
  return *context_;
}

Context& CudaDevice::context_for(const Buffer& buffer) {
  if (!accepts(buffer))
    throw std::runtime_error("CUDA device " + std::to_string(number_) + " cannot be used");
  return *context_;
}

StoreResult CudaDevice::store(const Spec& spec, const Buffer& source, const StoreOptions& options) {
  Context& context = context_for(source);
  const WatchArguments watch =
      options.watch ? watches_.arguments_for(context, *options.watch) : WatchArguments{};
  return begin_store(context, spec, source, options, watch, options_.segment_values);
}

std::size_t CudaDevice::estimate(const Spec& spec, const Buffer& source) {
  if (spec.width != 0) return sum_of(fixed_rate_sizes(spec, source, options_.segment_values));
  const Queue queue(context_for(source), source.stream);
  const DeviceSpec on_device(queue, spec);
  std::size_t size = 0;
  for (const Segment& segment : segments_of(spec.type, source, options_.segment_values)) {
    size += Encoder(queue, on_device, segment, 0).size();
  }
  return size;
}

void CudaDevice::perturb(const Spec& spec, const Buffer& source, const Buffer& target) {
  if (source.size != target.size || source.device != target.device || source.stream != target.stream) {
    throw std::invalid_argument("the source and the target differ in length, device or stream");
  }
  const Queue queue(context_for(source), source.stream);
  const DeviceSpec on_device(queue, spec);
  const std::size_t values = std::min(perturbed_values, options_.segment_values);
  const std::vector<Segment> from = segments_of(spec.type, source, values);
  const std::vector<Segment> to = segments_of(spec.type, target, values);
  const std::size_t room = max_encoded_size(spec, std::min(values, source.size / size_of(spec.type)));
  const Allocation stored = queue.allocate(room);
  for (std::size_t index = 0; index < from.size(); ++index) {
    if (spec.width != 0) {
      encode_fixed_rate(queue, spec, from[index], stored.get());
      decode_fixed_rate(queue, spec, stored.get(), to[index]);
    } else {
      Encoder(queue, on_device, from[index], room).compact(queue, stored.get());
      decode(queue, on_device, {stored.get(), room}, to[index]);
    }
  }
}

Statistics CudaDevice::measure(DType type, const Buffer& values) {
  return measure_channels(type, values, 1, UINT64_MAX).front();
}

std::vector<Statistics> CudaDevice::measure_channels(DType type, const Buffer& values, std::size_t channels,
                                                     std::uint64_t inner) {
  return cuda::measure(Queue(context_for(values), values.stream), type, values.bytes(), channels, inner);
}

Part CudaDevice::allocate(std::size_t size, void* stream) {
  return {Queue(context(), stream).allocate(size), size};
}

void CudaDevice::copy(const Buffer& source, const Buffer& target) {
  const Queue queue(context(), source.device == host_device ? target.stream : source.stream);
  if (source.device == host_device) return queue.upload(source.bytes(), target.data);
  if (target.device == host_device) return queue.download(source.bytes(), target.data);
  context_->check(context_->driver().cuMemcpyDtoDAsync(address_of(target.data), address_of(source.data),
                                                       source.size, queue.stream()),
                  "copying on the device");
}

Tier* CudaDevice::host_tier() { return pinned_ ? &*pinned_ : &pinned_.emplace(context(), options_.may_pin); }

std::unique_ptr<Timing> CudaDevice::start_timing(void* stream) {
  if (!tested_ || context_->has_failed()) return nullptr;
  return (timings_ ? *timings_ : timings_.emplace(*context_)).start(stream);
}

Later<Statistics> CudaDevice::measure_later(DType type, const Buffer& values, std::size_t channels,
                                            std::uint64_t inner) {
  return mailbox_.measure(Queue(context_for(values), values.stream), type, values.bytes(), channels, inner);
}

Later<float> CudaDevice::copy_later(const Buffer& floats) {
  return mailbox_.copy(Queue(context_for(floats), floats.stream), floats.bytes());
}

DeviceLookup make_devices(Options options) {
  return [devices = std::make_shared<std::map<int, CudaDevice>>(), options = std::move(options)](
             int number) -> Device* { return &devices->try_emplace(number, number, options).first->second; };
}

}  // namespace comet::cuda
