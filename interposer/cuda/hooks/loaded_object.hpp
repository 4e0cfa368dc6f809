// A program or a shared library, as the loader has laid it out.
#pragma once

#include <link.h>

#include <array>
#include <span>
#include <string>

namespace comet::tap {

/// It must stay loaded while this is used.
class LoadedObject {
 public:
  explicit LoadedObject(const dl_phdr_info& info);

  [[nodiscard]] const std::string& path() const { return path_; }  ///< Empty for the program.
  [[nodiscard]] ElfW(Addr) base() const { return base_; }
  /// Whether its file's name starts so.
  [[nodiscard]] bool is_named(const char* prefix) const;

  /// Those of its calls, and those of its data.
  [[nodiscard]] std::array<std::span<const ElfW(Rela)>, 2> relocations() const;
  [[nodiscard]] const ElfW(Sym) & symbol_of(const ElfW(Rela) & relocation) const;
  /// Those that a lookup can find, and perhaps others.
  [[nodiscard]] std::span<const ElfW(Sym)> symbols() const;
  [[nodiscard]] const char* name_of(const ElfW(Sym) & symbol) const;

  /// One word of it, even in a read-only page. Returns whether it could.
  bool write(const void* word, ElfW(Addr) value) const;

 private:
  [[nodiscard]] int protection_of(ElfW(Addr) address, ElfW(Addr) page_size) const;

  std::string path_;
  ElfW(Addr) base_;
  std::span<const ElfW(Phdr)> segments_;
  std::array<ElfW(Addr), DT_NUM> tags_{};
  ElfW(Addr) gnu_hash_ = 0;
};

/// ELF deals in integers.
template <class T>
T* at(ElfW(Addr) address) {
  return reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr)
}

}  // namespace comet::tap
