#include "interposer/cuda/calls/call.hpp"

#include <dlfcn.h>

#include <cstring>
#include <stdexcept>
#include <string>
#include <tuple>

#include "interposer/cuda/nvidia/constants.hpp"
#include "runtime/cuda/symbol_cache.hpp"

namespace comet::tap {

Call::Call(std::size_t index, void* real, const Frame& frame)
    : hook_(hooks[index]), parameters_(parameters_of(index)), real_(real), frame_(frame) {
  const std::size_t in_registers = frame.words.size();
  const auto* on_stack = reinterpret_cast<const std::uint64_t*>(&frame + 1);
  std::size_t word = 0;
  for (std::size_t parameter = 0; parameter < parameters_.size(); ++parameter) {
    if (parameters_[parameter].meaning == Meaning::double_value) continue;
    words_[word] = word < in_registers ? frame.words[word] : on_stack[word - in_registers];
    arguments_[parameter] = words_[word++];
  }
}

int Call::pass_on() const {
  // On x86-64 a function ignores arguments beyond its own, so one type serves every hook. None takes more
  // than two doubles.
  const auto call = [this](auto... words) {
    using Function = int (*)(double, double, decltype(words)...);
    return reinterpret_cast<Function>(real_)(frame_.doubles[0], frame_.doubles[1], words...);
  };
  return std::apply(call, words_);
}

void* Call::find_sibling(const char* symbol) const {
  static cuda::SymbolCache& cache = *new cuda::SymbolCache;
  return cache.find(real_, symbol, [&] {
    Dl_info owner{};
    void* library = dladdr(real_, &owner) != 0 ? dlopen(owner.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : nullptr;
    void* function = library != nullptr ? dlsym(library, symbol) : nullptr;
    if (function == nullptr) throw std::runtime_error(std::string(symbol) + " was not found");
    return function;
  });
}

CUstream_st* Call::stream() const {
  if (has(Meaning::handle)) return stream_of_handle();
  cuda::Address stream = get(Meaning::stream);
  if (const auto* configuration = get<const std::byte*>(Meaning::launch_configuration))
    std::memcpy(&stream, configuration + nvidia::launch_stream_offset, sizeof stream);
  // The forms that end in _ptds and _ptsz have a default stream for each thread.
  if (stream == 0 && std::strstr(hook_.symbol, "_pt") != nullptr) stream = nvidia::per_thread_stream;
  return cuda::pointer_to<CUstream_st>(stream);
}

CUstream_st* Call::stream_of_handle() const {
  using GetStream = int(void* handle, CUstream_st** stream);
  auto* handle = get<void*>(Meaning::handle);
  CUstream_st* stream = nullptr;
  if (handle == nullptr) return stream;
  sibling<GetStream>(hook_.library == Library::cudnn ? "cudnnGetStream" : "cublasGetStream_v2")(handle,
                                                                                                &stream);
  return stream;
}

}  // namespace comet::tap
