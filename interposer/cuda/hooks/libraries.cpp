// Part of both libcomet.so and the core.
#include <link.h>

#include <cstring>

#include "interposer/cuda/hooks/hooks.hpp"

namespace comet::tap {

const char* loaded_library(const char* prefix) {
  const auto visit = [](dl_phdr_info* object, std::size_t /*size*/, void* context) {
    auto& name = *static_cast<const char**>(context);
    if (std::strncmp(basename(object->dlpi_name), name, std::strlen(name)) != 0) return 0;
    name = object->dlpi_name;
    return 1;
  };
  return dl_iterate_phdr(visit, &prefix) != 0 ? prefix : nullptr;
}

}  // namespace comet::tap
