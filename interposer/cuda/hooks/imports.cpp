#include "interposer/cuda/hooks/imports.hpp"

#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <mutex>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace comet::tap {
namespace {

template <class T>
T* at(ElfW(Addr) address) {
  return reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr): ELF deals in integers.
}

struct Object {
  std::string path;
  ElfW(Addr) base;
  std::span<const ElfW(Phdr)> segments;
  std::vector<std::pair<ElfW(Addr), const char*>>
      imports;  ///< Slots, and the hooked names that they are for.

  [[nodiscard]] const ElfW(Phdr) * segment(ElfW(Word) type) const {
    for (const auto& each : segments) {
      if (each.p_type == type) return &each;
    }
    return nullptr;
  }

  void write(ElfW(Addr) slot, void* value) const {
    const auto page_size = static_cast<ElfW(Addr)>(getpagesize());
    const auto page_of = [&](ElfW(Addr) address) { return address / page_size * page_size; };
    const auto* sealed = segment(PT_GNU_RELRO);
    const bool is_sealed = sealed != nullptr && slot >= page_of(base + sealed->p_vaddr) &&
                           slot < page_of(base + sealed->p_vaddr + sealed->p_memsz);
    if (is_sealed && mprotect(at<void>(page_of(slot)), page_size, PROT_READ | PROT_WRITE) != 0) return;
    std::atomic_ref(*at<void*>(slot)).store(value);
    if (is_sealed) mprotect(at<void>(page_of(slot)), page_size, PROT_READ);
  }
};

void find_hooked_imports(Object& object, const Switchboard& switchboard) {
  const auto* dynamic = object.segment(PT_DYNAMIC);
  // In a writable segment, the loader has made these addresses absolute.
  if (dynamic == nullptr || (dynamic->p_flags & PF_W) == 0) return;
  std::array<ElfW(Addr), DT_NUM> tags{};
  for (const auto* entry = at<ElfW(Dyn)>(object.base + dynamic->p_vaddr); entry->d_tag != DT_NULL; ++entry) {
    if (entry->d_tag > 0 && entry->d_tag < DT_NUM)
      tags[static_cast<std::size_t>(entry->d_tag)] = entry->d_un.d_ptr;
  }
  for (const auto& [table, size] : {std::pair(DT_JMPREL, DT_PLTRELSZ), std::pair(DT_RELA, DT_RELASZ)}) {
    for (const auto& entry : std::span(at<ElfW(Rela)>(tags[table]), tags[size] / sizeof(ElfW(Rela)))) {
      const auto type = ELF64_R_TYPE(entry.r_info);
      if (type != R_X86_64_JUMP_SLOT && type != R_X86_64_GLOB_DAT) continue;
      const ElfW(Sym)& symbol = at<ElfW(Sym)>(tags[DT_SYMTAB])[ELF64_R_SYM(entry.r_info)];
      const char* name = at<char>(tags[DT_STRTAB] + symbol.st_name);
      const Hook* hook = symbol.st_shndx == SHN_UNDEF ? switchboard.find(name) : nullptr;
      if (hook != nullptr && hook->library != Library::driver)
        object.imports.emplace_back(object.base + entry.r_offset, hook->symbol);
    }
  }
}

/// `handle` is the object's own.
void redirect(const Object& object, void* handle, const Switchboard& switchboard) {
  for (const auto& [slot, name] : object.imports) {
    // The loader looks among the global objects first. If that could change the answer, leave it to the
    // loader.
    void* own = switchboard.look_up(handle, name);
    void* global = dlsym(RTLD_DEFAULT, name);
    if (own == nullptr || (global != nullptr && global != own)) continue;
    if (void* trampoline = switchboard.bind(name, own)) object.write(slot, trampoline);
  }
}

bool is_hooked_library(const std::string& path) {
  for (const char* family : {"libcudnn", "libcublas", "libnccl"}) {
    if (std::strncmp(basename(path.c_str()), family, std::strlen(family)) == 0) return true;
  }
  return false;
}

}  // namespace

void redirect_imports(const Switchboard& switchboard) {
  static std::mutex mutex;
  static unsigned long long loads_seen = 0;
  // Never waits, as this thread may hold the loader's lock.
  const std::unique_lock lock(mutex, std::try_to_lock);
  if (!lock) return;
  struct Search {
    const Switchboard& switchboard;
    std::vector<Object> objects;
  } search{switchboard};
  dl_iterate_phdr(
      [](dl_phdr_info* info, std::size_t /*size*/, void* context) noexcept {
        auto& [board, found] = *static_cast<Search*>(context);
        if (found.empty() && std::exchange(loads_seen, info->dlpi_adds) == info->dlpi_adds) return 1;
        found.push_back({info->dlpi_name, info->dlpi_addr, {info->dlpi_phdr, info->dlpi_phnum}});
        if (!is_hooked_library(found.back().path)) find_hooked_imports(found.back(), board);
        return 0;
      },
      &search);
  for (const Object& object : search.objects) {
    // Opening an object runs its constructors, if their turn has not come yet.
    if (object.imports.empty()) continue;
    // It waits until the object is fully loaded, and keeps it so.
    void* handle = dlopen(object.path.empty() ? nullptr : object.path.c_str(), RTLD_LAZY | RTLD_NOLOAD);
    if (handle == nullptr) continue;
    const link_map* map = nullptr;
    if (dlinfo(handle, RTLD_DI_LINKMAP, &map) == 0 && map->l_addr == object.base)
      redirect(object, handle, switchboard);
    dlclose(handle);
  }
  dlerror();  // The program must not find our failed lookups there.
}

}  // namespace comet::tap
