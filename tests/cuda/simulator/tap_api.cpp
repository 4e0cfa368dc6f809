// The entry points that only the CUDA tap and the simulated runtime call.
#include <sys/mman.h>

#include <numeric>
#include <string_view>

#include "interposer/cuda/memory/pages.hpp"
#include "tests/cuda/simulator/world.hpp"

using comet::cuda::Address;
using comet::cuda::address_of;
using comet::cuda::pointer_to;
using comet::cuda::success;
using comet::tap::nvidia::AllocationProperties;
using namespace comet::simulator;

#define LIBCOMET_RUNTIME_CALLS(X)                                                               \
  X(cuCtxEnablePeerAccess, , (CUctx_st*, unsigned))                                             \
  X(cuFuncGetName, , (const char**, CUfunc_st*))                                                \
  X(cuFuncGetParamInfo, , (CUfunc_st*, std::size_t, std::size_t*, std::size_t*))                \
  X(cuGetProcAddress, _v2, (const char*, void**, int, std::uint64_t, int*))                     \
  X(cuIpcGetMemHandle, , (void*, Address))                                                      \
  X(cuKernelGetName, , (const char**, CUfunc_st*))                                              \
  X(cuKernelGetParamInfo, , (CUfunc_st*, std::size_t, std::size_t*, std::size_t*))              \
  X(cuLibraryGetKernel, , (CUfunc_st**, void*, const char*))                                    \
  X(cuMemAlloc, _v2, (Address*, std::size_t))                                                   \
  X(cuMemFree, _v2, (Address))                                                                  \
  X(cuMemAllocFromPoolAsync, , (Address*, std::size_t, CUmemPoolHandle_st*, CUstream_st*))      \
  X(cuMemPoolSetAccess, , (CUmemPoolHandle_st*, const comet::tap::nvidia::Grant*, std::size_t)) \
  X(cuTexObjectCreate, , (std::uint64_t*, const void*, const void*, const void*))               \
  X(cuStreamBeginCapture, _v2, (CUstream_st*, int))                                             \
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
// The real driver's addresses can be this low, which two small integers side by side may equal.
constexpr Address lowest_address = Address{2} << 32;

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

int tell_parameter(const CUfunc_st& function, std::size_t index, std::size_t& offset, std::size_t& size) {
  const std::vector<std::size_t>& sizes = find_kernel(function.name)->parameter_sizes;
  if (index >= sizes.size()) return invalid_value;
  offset = std::reduce(sizes.begin(), sizes.begin() + static_cast<std::ptrdiff_t>(index));
  size = sizes[index];
  return success;
}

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

// Nothing says how a function's getters answer for a kernel, or the reverse. These answers are the most
// misleading.

int cuKernelGetName(const char** name, CUfunc_st* kernel) {
  return kernel->is_kernel ? cuFuncGetName(name, kernel) : invalid_handle;
}

int cuFuncGetParamInfo(CUfunc_st* function, std::size_t index, std::size_t* offset, std::size_t* size) {
  return call(__func__, [&] {
    return function->is_kernel ? invalid_handle : tell_parameter(*function, index, *offset, *size);
  });
}

int cuKernelGetParamInfo(CUfunc_st* kernel, std::size_t index, std::size_t* offset, std::size_t* size) {
  return call(__func__, [&] {
    return kernel->is_kernel ? tell_parameter(*kernel, index, *offset, *size) : invalid_value;
  });
}

int cuLibraryGetKernel(CUfunc_st** kernel, void* /*library*/, const char* name) {
  return call(__func__, [&]() -> int {
    if (find_kernel(name) == nullptr) return not_found;
    *kernel = &world.functions.emplace_back(CUfunc_st{current().device, name, true});
    return success;
  });
}

int cuTexObjectCreate(std::uint64_t* texture, const void* /*resource*/, const void* /*sampling*/,
                      const void* /*view*/) {
  return call(__func__, [&] { *texture = 1; });
}

int cuMemAllocFromPoolAsync(Address* address, std::size_t size, CUmemPoolHandle_st* /*pool*/,
                            CUstream_st* stream) {
  return cuMemAllocAsync(address, size, stream);
}

int cuMemPoolSetAccess(CUmemPoolHandle_st* pool, const comet::tap::nvidia::Grant* grants, std::size_t count) {
  return call(__func__,
              [&] { demand(pool != nullptr && grants != nullptr && count > 0, "an argument is null"); });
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
    // The real driver packs only small allocations into shared pages.
    const std::size_t taken = size < granule ? size : (size + granule - 1) / granule * granule;
    *address = address_of(machine.allocate(size, &stream, taken - size));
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

int cuMemAddressReserve(Address* address, std::size_t size, std::size_t /*alignment*/, Address wanted,
                        unsigned long long /*flags*/) {
  return call(__func__, [&] {
    demand(size > 0 && size % granule == 0, "the size is not a multiple of the granule");
    demand(wanted % granule == 0, "the address is not a multiple of the granule");
    *address = address_of(mmap(pointer_to<void>(wanted != 0 ? wanted : lowest_address), size, PROT_NONE,
                               MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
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
                   std::size_t count) {
  return call(__func__, [&] {
    demand_no_capture();
    memory.demand_mapping(address, size);
    demand(count == 1 && grant->flags == comet::tap::nvidia::read_write, "not simulated");
    ++machine.waits;
    if (machine.device_of(pointer_to<void>(address)) == any_device)
      machine.map(pointer_to<void>(address), size, grant->device);
  });
}

int cuMemUnmap(Address address, std::size_t size) {
  return call(__func__, [&] {
    demand_no_capture();
    memory.demand_mapping(address, size);
    memory.mappings.erase(address);
    // It protects nothing, and yet it waits for the device. The host may not rely on that.
    ++machine.waits;
    demand(machine.unmap(pointer_to<void>(address), size), "work may still use the memory");
    machine.run_unseen();
  });
}
