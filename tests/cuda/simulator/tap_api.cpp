// The entry points that only the CUDA tap and the simulated runtime call.
#include <sys/mman.h>

#include <string_view>

#include "interposer/cuda/memory/pages.hpp"
#include "tests/cuda/simulator/world.hpp"

using comet::cuda::Address;
using comet::cuda::address_of;
using comet::cuda::pointer_to;
using comet::cuda::success;
using comet::tap::nvidia::AllocationProperties;
using namespace comet::simulator;

#define LIBCOMET_RUNTIME_CALLS(X)                                                \
  X(cuCtxEnablePeerAccess, , (CUctx_st*, unsigned))                              \
  X(cuFuncGetName, , (const char**, CUfunc_st*))                                 \
  X(cuFuncGetParamInfo, , (CUfunc_st*, std::size_t, std::size_t*, std::size_t*)) \
  X(cuGetProcAddress, _v2, (const char*, void**, int, std::uint64_t, int*))      \
  X(cuIpcGetMemHandle, , (void*, Address))                                       \
  X(cuKernelGetName, , (const char**, void*))                                    \
  X(cuKernelGetParamInfo, , (void*, std::size_t, std::size_t*, std::size_t*))    \
  X(cuMemAlloc, _v2, (Address*, std::size_t))                                    \
  X(cuMemFree, _v2, (Address))                                                   \
  X(cuStreamBeginCapture, _v2, (CUstream_st*, int))                              \
  X(cuStreamEndCapture, , (CUstream_st*, void**))

#pragma GCC visibility push(default)
#define LIBCOMET_DECLARE(name, suffix, parameters) extern "C" int name##suffix parameters;
LIBCOMET_DRIVER_CALLS(LIBCOMET_DECLARE)
LIBCOMET_FRAMEWORK_CALLS(LIBCOMET_DECLARE)
LIBCOMET_TAP_CALLS(LIBCOMET_DECLARE)
LIBCOMET_RUNTIME_CALLS(LIBCOMET_DECLARE)
#pragma GCC visibility pop

namespace {

// A real device's is 2 MiB. This one lets a network that the host can train have buffers of many granules.
constexpr std::size_t granule = 4096;
constexpr int invalid_handle = 400;

struct VirtualMemory {
  std::map<Address, std::size_t> reservations, handles;
  std::map<Address, Address> mappings;  ///< To their handles.
  Address last_handle = 0;

  [[nodiscard]] bool is_mapped(Address handle) const {
    for (const auto& [address, each] : mappings) {
      if (each == handle) return true;
    }
    return false;
  }
  void demand_mapping(Address address, std::size_t size) const {
    demand(mappings.contains(address) && handles.at(mappings.at(address)) == size,
           "that is not one whole mapping");
  }
};

VirtualMemory& memory = *new VirtualMemory;

}  // namespace

int cuGetProcAddress_v2(const char* wanted, void** function, int /*version*/, std::uint64_t /*flags*/,
                        int* /*found*/) {
  *function = nullptr;
#define LIBCOMET_OFFER(name, suffix, parameters) \
  if (std::string_view(wanted) == #name) *function = reinterpret_cast<void*>(name##suffix);
  LIBCOMET_DRIVER_CALLS(LIBCOMET_OFFER)
  LIBCOMET_FRAMEWORK_CALLS(LIBCOMET_OFFER)
  LIBCOMET_TAP_CALLS(LIBCOMET_OFFER)
  LIBCOMET_RUNTIME_CALLS(LIBCOMET_OFFER)
  return success;
}

int cuFuncGetName(const char** name, CUfunc_st* function) {
  return call(__func__, [&] { *name = function->name.c_str(); });
}

int cuKernelGetName(const char** /*name*/, void* /*kernel*/) { return invalid_handle; }

int cuFuncGetParamInfo(CUfunc_st* function, std::size_t index, std::size_t* offset, std::size_t* size) {
  return call(__func__, [&]() -> int {
    *offset = 0;
    *size = find_kernel(function->name)->argument_size;
    return index == 0 ? success : invalid_value;
  });
}

int cuKernelGetParamInfo(void* /*kernel*/, std::size_t /*index*/, std::size_t* /*offset*/,
                         std::size_t* /*size*/) {
  return invalid_handle;
}

int cuStreamBeginCapture_v2(CUstream_st* stream, int /*mode*/) {
  return call(__func__, [&] { own_stream(stream).capturing = true; });
}

int cuStreamEndCapture(CUstream_st* stream, void** /*graph*/) {
  return call(__func__, [&] { own_stream(stream).capturing = false; });
}

int cuCtxEnablePeerAccess(CUctx_st* peer, unsigned /*flags*/) {
  return call(__func__, [&] { demand(peer != &current(), "a context is not its own peer"); });
}

int cuIpcGetMemHandle(void* /*handle*/, Address address) {
  return call(__func__,
              [&]() -> int { return memory.reservations.contains(address) ? invalid_value : success; });
}

int cuCtxGetDevice(int* device) {
  return call(__func__, [&] { *device = current().device; });
}

int cuCtxSynchronize() {
  return call(__func__, [] {
    current();
    demand(!machine.any_capturing(), "it would break a capture");
    machine.finish();
  });
}

int cuMemGetInfo_v2(std::size_t* unused, std::size_t* total) {
  return call(__func__, [&] {
    *total = machine.settings.capacity;
    *unused = *total - machine.bytes_in_use;
  });
}

int cuMemAlloc_v2(Address* address, std::size_t size) {
  return call(__func__, [&]() -> int {
    Stream& stream = own_stream(nullptr);
    *address = address_of(machine.allocate(size, &stream));
    machine.wait(stream.clock);
    return *address == 0 ? out_of_memory : success;
  });
}

int cuMemFree_v2(Address address) {
  return call(__func__, [&] {
    machine.finish();
    demand(!memory.reservations.contains(address) &&
               machine.release(pointer_to<void>(address), own_stream(nullptr)),
           "no such allocation");
    machine.finish();
  });
}

int cuMemGetAllocationGranularity(std::size_t* size, const AllocationProperties* /*properties*/,
                                  int /*option*/) {
  return call(__func__, [&] { *size = granule; });
}

int cuMemAddressReserve(Address* address, std::size_t size, std::size_t /*alignment*/, Address /*wanted*/,
                        unsigned long long /*flags*/) {
  return call(__func__, [&] {
    demand(size > 0 && size % granule == 0, "the size is not a multiple of the granule");
    *address = address_of(mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
    memory.reservations[*address] = size;
  });
}

int cuMemAddressFree(Address address, std::size_t size) {
  return call(__func__, [&] {
    const auto reservation = memory.reservations.extract(address);
    demand(reservation && reservation.mapped() == size && !memory.mappings.contains(address),
           "that is not one whole, unmapped reservation");
    munmap(pointer_to<void>(address), size);
  });
}

int cuMemCreate(Address* handle, std::size_t size, const AllocationProperties* /*properties*/,
                unsigned long long /*flags*/) {
  return call(__func__, [&]() -> int {
    demand(size > 0 && size % granule == 0, "the size is not a multiple of the granule");
    if (!machine.take(size)) return out_of_memory;
    memory.handles[*handle = ++memory.last_handle] = size;
    return success;
  });
}

int cuMemRelease(Address handle) {
  return call(__func__, [&] {
    demand(memory.handles.contains(handle) && !memory.is_mapped(handle),
           "the handle is unknown, or still mapped");
    machine.bytes_in_use -= memory.handles.extract(handle).mapped();
  });
}

int cuMemMap(Address address, std::size_t size, std::size_t offset, Address handle,
             unsigned long long /*flags*/) {
  return call(__func__, [&] {
    demand(offset == 0 && memory.handles.contains(handle) && memory.handles.at(handle) == size,
           "that is not one whole handle");
    demand(memory.reservations.contains(address) && size <= memory.reservations.at(address),
           "the addresses are not reserved");
    demand(!memory.is_mapped(handle) && memory.mappings.emplace(address, handle).second,
           "the handle or the addresses are mapped already");
  });
}

int cuMemSetAccess(Address address, std::size_t size, const comet::tap::nvidia::Grant* grant,
                   std::size_t /*count*/) {
  return call(__func__, [&] {
    memory.demand_mapping(address, size);
    if (machine.device_of(pointer_to<void>(address)) == any_device)
      machine.map(pointer_to<void>(address), size, grant->device);
  });
}

int cuMemUnmap(Address address, std::size_t size) {
  return call(__func__, [&] {
    memory.demand_mapping(address, size);
    memory.mappings.erase(address);
    demand(machine.unmap(pointer_to<void>(address), size), "work may still use the memory");
  });
}
