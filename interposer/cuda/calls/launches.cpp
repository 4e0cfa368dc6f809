#include "interposer/cuda/calls/launches.hpp"

#include <cxxabi.h>

#include <array>
#include <cstdlib>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>

#include "interposer/cuda/calls/address_search.hpp"
#include "interposer/cuda/nvidia/constants.hpp"

namespace comet::tap {
namespace {

/// A launch may name a CUfunction or a CUkernel, and each has its own getters: of its name, and of its
/// parameters.
constexpr std::array<std::pair<const char*, const char*>, 2> getters{
    {{"cuFuncGetName", "cuFuncGetParamInfo"}, {"cuKernelGetName", "cuKernelGetParamInfo"}}};

/// Null if the kernel is not of the getter's kind.
const char* name_by(const char* getter, void* kernel) {
  using GetName = int(const char** name, void* kernel);
  const char* name = nullptr;
  return reinterpret_cast<GetName*>(cuda::find_in_driver(getter))(&name, kernel) == cuda::success ? name
                                                                                                  : nullptr;
}

/// Returns their number, or nothing if the getter refuses the kernel. The driver ends the list with an error,
/// so that must be the very one that it names.
std::optional<std::size_t> search_parameters(const char* getter, void* kernel, void* const* parameters,
                                             Operation& operation) {
  using GetLayout = int(void* kernel, std::size_t index, std::size_t* offset, std::size_t* size);
  auto* get_layout = reinterpret_cast<GetLayout*>(cuda::find_in_driver(getter));
  for (std::size_t index = 0;; ++index) {
    std::size_t offset = 0;
    std::size_t size = 0;
    const int status = get_layout(kernel, index, &offset, &size);
    if (status == nvidia::invalid_value) return index;
    if (status != cuda::success && index == 0) return std::nullopt;
    if (status != cuda::success) throw std::runtime_error("the driver does not tell a kernel's parameters");
    search_for_addresses(parameters[index], size, Access::unknown, operation);
  }
}

/// "void ns::scale<float>(float*, int)" is "ns::scale".
std::string short_name_of(const char* mangled) {
  const std::unique_ptr<char, decltype(&std::free)> plain(
      abi::__cxa_demangle(mangled, nullptr, nullptr, nullptr), std::free);
  std::string name = plain && std::string_view(mangled).starts_with("_Z") ? plain.get() : mangled;
  constexpr std::string_view unnamed = "(anonymous namespace)::";
  for (std::size_t start = 0; (start = name.find(unnamed)) != std::string::npos;)
    name.erase(start, unnamed.size());
  name = name.substr(0, name.find_first_of("<("));
  return name.substr(name.rfind(' ') + 1);
}

/// The names live for ever, though the kernel's module may not.
void set_names(const char* kernel, Operation& operation) {
  static std::mutex& mutex = *new std::mutex;
  static auto& names = *new std::map<std::string, std::string, std::less<>>;
  const std::lock_guard lock(mutex);
  auto known = names.find(kernel);
  if (known == names.end()) known = names.emplace(kernel, short_name_of(kernel)).first;
  operation.kernel = known->first.c_str();
  operation.name = known->second.c_str();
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
  auto* kernel = launch.get<void*>(Meaning::kernel);
  auto* const* parameters = launch.get<void* const*>(Meaning::kernel_parameters);
  bool is_known = false;
  // The wrong kind's getter may answer as for a kernel with no parameters, so only one that knows its name
  // counts.
  for (const auto& [of_name, of_parameters] : getters) {
    const char* name = name_by(of_name, kernel);
    if (name == nullptr) continue;
    set_names(name, operation);
    const auto count =
        parameters != nullptr ? search_parameters(of_parameters, kernel, parameters, operation) : 0;
    is_known = count.has_value();
    if (count > 0U) break;
  }
  if (!is_known && parameters != nullptr)
    throw std::runtime_error("the driver does not tell a kernel's parameters");
  if (const auto* extra = launch.get<const Address*>(Meaning::kernel_extra)) search_extra(extra, operation);
  return operation;
}

}  // namespace comet::tap
