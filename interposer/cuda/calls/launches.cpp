#include "interposer/cuda/calls/launches.hpp"

#include <array>
#include <stdexcept>

#include "interposer/cuda/calls/address_search.hpp"
#include "interposer/cuda/nvidia/constants.hpp"

namespace comet::tap {
namespace {

/// A launch may name a CUfunction or a CUkernel, and each has its own getters.
template <class Getter>
std::array<Getter*, 2> find_getters(const char* of_function, const char* of_kernel) {
  return {reinterpret_cast<Getter*>(cuda::find_in_driver(of_function)),
          reinterpret_cast<Getter*>(cuda::find_in_driver(of_kernel))};
}

void search_parameters(void* kernel, void* const* parameters, Operation& operation) {
  using GetLayout = int(void* kernel, std::size_t index, std::size_t* offset, std::size_t* size);
  static const auto getters = find_getters<GetLayout>("cuFuncGetParamInfo", "cuKernelGetParamInfo");
  bool has_none = false;
  for (GetLayout* get_layout : getters) {
    std::size_t index = 0;
    std::size_t offset = 0;
    std::size_t size = 0;
    int status = 0;
    for (; (status = get_layout(kernel, index, &offset, &size)) == cuda::success; ++index) {
      search_for_addresses(parameters[index], size, Access::unknown, operation);
    }
    if (index > 0 && status == nvidia::invalid_value) return;
    has_none |= status == nvidia::invalid_value;
  }
  if (!has_none) throw std::runtime_error("the driver does not tell a kernel's parameters");
}

/// `extra` holds keys and values in turn, and ends with a key of 0.
void search_extra(const Address* extra, Operation& operation) {
  const void* buffer = nullptr;
  std::size_t size = 0;
  for (; *extra != 0; extra += 2) {
    if (*extra == nvidia::extra_buffer) {
      buffer = cuda::pointer_to<void>(extra[1]);
    } else if (*extra == nvidia::extra_size) {
      size = *cuda::pointer_to<std::size_t>(extra[1]);
    } else {
      throw std::runtime_error("a kernel's parameters come in an unknown form");
    }
  }
  if (buffer != nullptr) search_for_addresses(buffer, size, Access::unknown, operation);
}

}  // namespace

Operation describe_launch(const Call& launch) {
  Operation operation{"Kernel", Kind::launch, launch.stream()};
  if (auto* const* parameters = launch.get<void* const*>(Meaning::kernel_parameters))
    search_parameters(launch.get<void*>(Meaning::kernel), parameters, operation);
  if (const auto* extra = launch.get<const Address*>(Meaning::kernel_extra)) search_extra(extra, operation);
  return operation;
}

const char* kernel_name_of(const Call& launch) {
  using GetName = int(const char** name, void* kernel);
  static const auto getters = find_getters<GetName>("cuFuncGetName", "cuKernelGetName");
  for (GetName* get_name : getters) {
    const char* name = nullptr;
    if (get_name(&name, launch.get<void*>(Meaning::kernel)) == cuda::success && name != nullptr) return name;
  }
  return "";
}

}  // namespace comet::tap
