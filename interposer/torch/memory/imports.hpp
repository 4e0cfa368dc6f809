// The slots through which a loaded library reaches other libraries' functions.
#pragma once

#include <elf.h>
#include <link.h>

#include <atomic>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string_view>

namespace comet {

class Imports {
 public:
  /// Of the loaded library whose path ends so.
  static std::optional<Imports> of(std::string_view path_end);

  /// Returns whether `name` is imported, and every slot of it now holds `function`. `fallback` gets what the
  /// slot held.
  ///
  /// A profiler such as memray finds the slots as this does, overwrites them, and at its end puts libc's
  /// functions there, whose `free` would abort on a pooled buffer. So each relocation is pointed at
  /// `fallback`, whose page such a tool may leave read-only.
  template <class Function>
  bool redirect(const char* name, Function function, std::atomic<Function>& fallback) const {
    fallback = reinterpret_cast<Function>(resolve(name));
    const auto note_old = [&](void* old) { fallback = reinterpret_cast<Function>(old); };
    return fallback != nullptr && redirect(name, reinterpret_cast<void*>(function), &fallback, note_old);
  }

 private:
  explicit Imports(const dl_phdr_info& library);

  /// What the loader would bind `name` to.
  [[nodiscard]] void* resolve(const char* name) const;
  bool redirect(const char* name, const void* function, const void* fallback,
                const std::function<void(void*)>& note_old) const;
  /// glibc has already made the addresses among these absolute.
  [[nodiscard]] std::uintptr_t entry(Elf64_Sxword tag) const;
  [[nodiscard]] std::span<const Elf64_Rela> relocations(Elf64_Sxword table, Elf64_Sxword size) const;
  /// Null for an address outside the library.
  [[nodiscard]] const Elf64_Phdr* segment_of(std::uintptr_t address) const;
  [[nodiscard]] bool write(std::uintptr_t address, std::uintptr_t value) const;

  const char* path_;
  std::uintptr_t base_;
  std::span<const Elf64_Phdr> segments_;
  const Elf64_Dyn* dynamic_ = nullptr;
  std::uintptr_t sealed_begin_ = 0, sealed_end_ = 0;
};

}  // namespace comet
