// The driver's entry points, and the controls of simulator.hpp.
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <numeric>
#include <utility>

#include "tests/cuda/simulator/world.hpp"

using comet::cuda::Address;
using comet::cuda::address_of;
using comet::cuda::pointer_to;
using comet::cuda::success;
using namespace comet::simulator;

#pragma GCC visibility push(default)
#define LIBCOMET_DECLARE(name, suffix, parameters) extern "C" int name##suffix parameters;
LIBCOMET_DRIVER_CALLS(LIBCOMET_DECLARE)
LIBCOMET_FRAMEWORK_CALLS(LIBCOMET_DECLARE)
LIBCOMET_DECLARE(cuEventElapsedTime, , (float*, CUevent_st*, CUevent_st*))
#pragma GCC visibility pop

namespace {

std::atomic<Observer> observer{nullptr};
thread_local CUstream_st* launch_stream = nullptr;

[[gnu::destructor]] void report_unclaimed_breaches() {
  for (const std::string& each : machine.breaches) std::fprintf(stderr, "simulated CUDA: %s\n", each.c_str());
  if (!machine.breaches.empty()) std::_Exit(EXIT_FAILURE);
}

void activate(CUctx_st& context) {
  if (context.default_stream == nullptr) context.default_stream = machine.create_stream(context.device);
}

}  // namespace

int cuInit(unsigned /*flags*/) {
  return call(__func__, [] { world.initialised = true; });
}

int cuDriverGetVersion(int* version) {
  return call(__func__, [&] { *version = machine.settings.driver_version; });
}

int cuGetErrorName(int status, const char** name) {
  *name = status == unknown         ? "CUDA_ERROR_UNKNOWN"
          : status == out_of_memory ? "CUDA_ERROR_OUT_OF_MEMORY"
          : status == no_binary     ? "CUDA_ERROR_NO_BINARY_FOR_GPU"
                                    : nullptr;
  return *name == nullptr ? invalid_value : success;
}

int cuDeviceGet(int* device, int ordinal) {
  return call(__func__, [&]() -> int {
    if (!world.initialised) return not_initialised;
    *device = ordinal;
    return static_cast<std::size_t>(ordinal) < world.contexts.size() ? success : invalid_device;
  });
}

int cuDevicePrimaryCtxGetState(int device, unsigned* flags, int* active) {
  return call(__func__, [&] {
    *flags = 0;
    *active = world.contexts.at(device).default_stream == nullptr ? 0 : 1;
  });
}

int cuDevicePrimaryCtxRetain(CUctx_st** context, int device) {
  return call(__func__, [&] { activate(*(*context = &world.contexts.at(device))); });
}

int cuCtxGetCurrent(CUctx_st** context) {
  return call(__func__, [&] { *context = context_stack.empty() ? nullptr : context_stack.back(); });
}

int cuCtxPushCurrent_v2(CUctx_st* context) {
  return call(__func__, [&] { context_stack.push_back(context); });
}

int cuCtxPopCurrent_v2(CUctx_st** context) {
  return call(__func__, [&] {
    *context = &current();
    context_stack.pop_back();
  });
}

int cuThreadExchangeStreamCaptureMode(int* mode) {
  return call(__func__, [&] { std::swap(*mode, capture_mode); });
}

int cuModuleLoadData(CUmod_st** module, const void* image) {
  return call(__func__, [&]() -> int {
    demand_no_capture();
    demand(image != nullptr && address_of(image) % 8 == 0, "the image is null or misaligned");
    *module = reinterpret_cast<CUmod_st*>(&current());
    return machine.settings.loads_modules ? success : no_binary;
  });
}

int cuModuleGetFunction(CUfunc_st** function, CUmod_st* module, const char* name) {
  return call(__func__, [&]() -> int {
    if (find_kernel(name) == nullptr) return not_found;
    *function = &world.functions.emplace_back(CUfunc_st{reinterpret_cast<CUctx_st*>(module)->device, name});
    return success;
  });
}

int cuLaunchKernel(CUfunc_st* function, unsigned blocks, unsigned grid_y, unsigned grid_z, unsigned threads,
                   unsigned block_y, unsigned block_z, unsigned shared, CUstream_st* stream, void** arguments,
                   void** extra) {
  launch_stream = stream;
  return call(
      __func__,
      [&] {
        demand(function->device == current().device, "the function is of another context");
        demand(blocks > 0 && blocks <= INT32_MAX, "the grid is empty or too large");
        demand(grid_y * grid_z * block_y * block_z == 1 && shared == 0 && extra == nullptr, "not simulated");
        std::vector<std::byte> copy;
        const std::vector<std::size_t>& sizes = find_kernel(function->name)->parameter_sizes;
        for (std::size_t index = 0; index < sizes.size(); ++index)
          std::copy_n(static_cast<const std::byte*>(arguments[index]), sizes[index],
                      std::back_inserter(copy));
        machine.enqueue(own_stream(stream),
                        [=] { machine.launch(function->name, copy.data(), blocks, threads); });
      },
      function->name.c_str());
}

int cuStreamCreate(CUstream_st** stream, unsigned /*flags*/) {
  return call(__func__, [&]() -> int {
    *stream = reinterpret_cast<CUstream_st*>(machine.create_stream(current().device));
    return *stream == nullptr ? out_of_memory : success;
  });
}

int cuStreamGetCtx(CUstream_st* stream, CUctx_st** context) {
  return call(__func__, [&] { *context = &world.contexts.at(any_stream(stream).device); });
}

int cuStreamIsCapturing(CUstream_st* stream, int* status) {
  return call(__func__, [&] { *status = any_stream(stream).capturing ? 1 : 0; });
}

int cuStreamSynchronize(CUstream_st* stream) {
  return call(__func__, [&] {
    demand_no_capture();
    demand(!any_stream(stream).capturing, "the stream is under capture");
    machine.wait_on_host(any_stream(stream).clock);
  });
}

int cuStreamWaitEvent(CUstream_st* stream, CUevent_st* event, unsigned /*flags*/) {
  return call(__func__, [&] { machine.make_wait(any_stream(stream), event->clock); });
}

int cuEventCreate(CUevent_st** event, unsigned flags) {
  return call(__func__, [&] {
    *event = &world.events.emplace_back(
        CUevent_st{current().device, (flags & comet::cuda::event_without_timing) == 0});
  });
}

/// Each operation of a stream takes a microsecond.
int cuEventElapsedTime(float* milliseconds, CUevent_st* start, CUevent_st* end) {
  return call(__func__, [&] {
    demand_no_capture();
    demand(start->has_timing && end->has_timing, "an event has no timing");
    if (!machine.poll(end->clock)) return comet::cuda::not_ready;
    const auto operations = [](const Clock& clock) { return std::reduce(clock.begin(), clock.end()); };
    *milliseconds = static_cast<float>(operations(end->clock) - operations(start->clock)) / 1000;
    return success;
  });
}

int cuEventRecord(CUevent_st* event, CUstream_st* handle) {
  return call(__func__, [&] {
    Stream& stream = any_stream(handle);
    demand(event->device == stream.device, "the event is of another context");
    machine.enqueue(stream, [] {});
    event->clock = stream.clock;
  });
}

int cuEventQuery(CUevent_st* event) {
  return call(__func__, [&] {
    demand_no_capture();
    return machine.poll(event->clock) ? success : comet::cuda::not_ready;
  });
}

int cuEventSynchronize(CUevent_st* event) {
  return call(__func__, [&] {
    demand_no_capture();
    machine.wait_on_host(event->clock);
  });
}

int cuDeviceGetDefaultMemPool(CUmemPoolHandle_st** pool, int device) {
  return call(__func__, [&] { *pool = reinterpret_cast<CUmemPoolHandle_st*>(&world.contexts.at(device)); });
}

int cuMemPoolSetAttribute(CUmemPoolHandle_st* pool, int /*attribute*/, void* value) {
  return call(__func__, [&] { demand(pool != nullptr && value != nullptr, "an argument is null"); });
}

int cuMemAllocAsync(Address* address, std::size_t size, CUstream_st* stream) {
  return call(__func__, [&]() -> int {
    demand(size > 0, "the size is zero");
    *address = address_of(machine.allocate(size, &any_stream(stream)));
    return *address == 0 ? out_of_memory : success;
  });
}

int cuMemFreeAsync(Address address, CUstream_st* stream) {
  return call(__func__, [&] {
    demand(machine.release(pointer_to<void>(address), any_stream(stream)), "no such allocation");
  });
}

int cuMemHostAlloc(void** memory, std::size_t size, unsigned flags) {
  return call(__func__, [&] {
    current();
    demand_no_capture();
    demand((flags & comet::cuda::mapped_for_devices) != 0, "not simulated");
    *memory = machine.allocate(size, nullptr);
  });
}

int cuMemHostGetDevicePointer_v2(Address* address, void* memory, unsigned /*flags*/) {
  return call(__func__, [&] { *address = address_of(memory); });
}

int cuPointerGetAttribute(void* value, int attribute, Address address) {
  return call(__func__, [&]() -> int {
    demand(attribute == comet::cuda::pointer_device, "not simulated");
    const int device = *static_cast<int*>(value) = machine.device_of(pointer_to<void>(address));
    return device == any_device ? invalid_value : success;
  });
}

int cuMemsetD32Async(Address address, unsigned word, std::size_t count, CUstream_st* stream) {
  return call(__func__, [&] {
    demand(address % sizeof word == 0, "the address is misaligned");
    machine.enqueue(own_stream(stream), [=] {
      auto* to = pointer_to<unsigned>(address);
      if (machine.may_touch(to, count * sizeof word, Access::write)) std::fill_n(to, count, word);
    });
  });
}

int cuMemcpyDtoDAsync_v2(Address target, Address source, std::size_t size, CUstream_st* stream) {
  return call(__func__, [&] {
    machine.enqueue(
        own_stream(stream), [size, to = pointer_to<void>(target), from = pointer_to<void>(source)] {
          if (machine.may_touch(from, size, Access::read) && machine.may_touch(to, size, Access::write))
            std::memcpy(to, from, size);
        });
  });
}

// The driver is done with host memory that is not pinned when these two return.

int cuMemcpyHtoDAsync_v2(Address target, const void* source, std::size_t size, CUstream_st* stream) {
  return call(__func__, [&] {
    if (machine.is_pinned(source)) {
      machine.enqueue(own_stream(stream), [=, to = pointer_to<void>(target)] {
        if (machine.may_touch(to, size, Access::write)) std::memcpy(to, source, size);
      });
      return;
    }
    const auto* start = static_cast<const std::byte*>(source);
    machine.enqueue(own_stream(stream),
                    [to = pointer_to<void>(target), copy = std::vector(start, start + size)] {
                      if (machine.may_touch(to, copy.size(), Access::write))
                        std::memcpy(to, copy.data(), copy.size());
                    });
  });
}

int cuMemcpyDtoHAsync_v2(void* target, Address source, std::size_t size, CUstream_st* handle) {
  return call(__func__, [&] {
    Stream& stream = own_stream(handle);
    machine.enqueue(stream, [=, from = pointer_to<void>(source)] {
      if (machine.may_touch(from, size, Access::read)) std::memcpy(target, from, size);
    });
    if (!machine.is_pinned(target)) machine.wait_on_host(stream.clock);
  });
}

void comet_simulate_on_host(std::uint64_t seed) {
  restart(seed, {.host_memory = true});
  const std::lock_guard lock(world.mutex);
  world.initialised = true;
  activate(world.contexts[0]);
  context_stack.push_back(world.contexts.data());
}

std::size_t comet_calls() {
  const std::lock_guard lock(world.mutex);
  return world.calls.size();
}

std::size_t comet_waits() {
  const std::lock_guard lock(world.mutex);
  return machine.waits;
}

void comet_hear_of_calls(void (*hear)(const char* function, const char* kernel)) { observe_calls(hear); }

std::uintptr_t comet_launch_stream() { return reinterpret_cast<std::uintptr_t>(launch_stream); }

void* comet_unhooked_launcher() { return reinterpret_cast<void*>(cuLaunchKernel); }

void comet_fail_after(std::size_t calls) { fail_after(calls); }

namespace comet::simulator {

void restart(std::uint64_t seed, const Settings& settings) {
  const std::lock_guard lock(world.mutex);
  machine.finish();
  machine.settings = settings;
  machine.random.seed(seed);
  machine.peak_bytes = machine.bytes_in_use;
  world.calls.clear();
  machine.waits = 0;
}

std::vector<std::string> take_breaches() {
  const std::lock_guard lock(world.mutex);
  machine.finish();
  return std::exchange(machine.breaches, {});
}

void fail_after(std::size_t calls) {
  const std::lock_guard lock(world.mutex);
  world.until_failure = calls;
  world.has_failed = false;
}

bool disarm() {
  const std::lock_guard lock(world.mutex);
  world.until_failure.reset();
  // The call that failed may have been the one to restore either.
  context_stack.clear();
  capture_mode = 0;
  return world.has_failed;
}

std::vector<std::string> calls() {
  const std::lock_guard lock(world.mutex);
  return world.calls;
}

Unobserved::Unobserved() { ++unobserved; }
Unobserved::~Unobserved() { --unobserved; }

void set_capturing(CUstream_st* stream, bool capturing) {
  const std::lock_guard lock(world.mutex);
  reinterpret_cast<Stream*>(stream)->capturing = capturing;
}

std::size_t bytes_in_use() {
  const std::lock_guard lock(world.mutex);
  return machine.bytes_in_use;
}

void observe_calls(Observer next) { observer = next; }

void announce(const char* function, const char* kernel) {
  thread_local bool inside = false;
  if (inside) {
    std::fprintf(stderr, "simulated CUDA: %s is called from a callback\n", function);
    std::abort();
  }
  const Observer tell = observer;
  inside = true;
  if (tell != nullptr) tell(function, kernel);
  inside = false;
}

std::size_t take_peak_bytes() {
  const std::lock_guard lock(world.mutex);
  return std::exchange(machine.peak_bytes, machine.bytes_in_use);
}

std::size_t peak_bytes() {
  const std::lock_guard lock(world.mutex);
  return machine.peak_bytes;
}

}  // namespace comet::simulator
