// Functions that have been looked up in a library.
#pragma once

#include <map>
#include <mutex>
#include <string_view>
#include <utility>

namespace comet::cuda {

/// A lookup takes the loader's lock, which a library's constructor holds while it calls into libcomet. So no
/// lock of ours may be held during one, and not a static's guard either. What is cached needs none of the
/// loader's.
class SymbolCache {
 public:
  /// `symbol` must live for ever. `look_up` gives the function, or throws.
  template <class LookUp>
  void* find(const void* library, const char* symbol, LookUp look_up) {
    const std::pair key(library, std::string_view(symbol));
    {
      const std::lock_guard lock(mutex_);
      if (const auto known = functions_.find(key); known != functions_.end()) return known->second;
    }
    void* function = look_up();
    const std::lock_guard lock(mutex_);
    return functions_[key] = function;
  }

 private:
  std::mutex mutex_;
  std::map<std::pair<const void*, std::string_view>, void*> functions_;
};

}  // namespace comet::cuda
