#include "interposer/torch/memory/imports.hpp"

#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

namespace comet {
namespace {

template <typename T>
T* at(std::uintptr_t address) {
  return reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr): ELF holds integers.
}
std::uintptr_t address_of(const void* pointer) { return reinterpret_cast<std::uintptr_t>(pointer); }
std::uintptr_t page_bytes() { return static_cast<std::uintptr_t>(sysconf(_SC_PAGESIZE)); }
std::uintptr_t page_of(std::uintptr_t address) { return address - address % page_bytes(); }

}  // namespace

Imports::Imports(const dl_phdr_info& library)
    : path_(library.dlpi_name), base_(library.dlpi_addr), segments_(library.dlpi_phdr, library.dlpi_phnum) {
  for (const auto& segment : segments_) {
    if (segment.p_type == PT_DYNAMIC) dynamic_ = at<const Elf64_Dyn>(base_ + segment.p_vaddr);
    if (segment.p_type == PT_GNU_RELRO) {
      sealed_begin_ = page_of(base_ + segment.p_vaddr);
      sealed_end_ = page_of(base_ + segment.p_vaddr + segment.p_memsz);
    }
  }
}

std::optional<Imports> Imports::of(std::string_view path_end) {
  struct Search {
    std::string_view path_end;
    std::optional<Imports> found;
  } search{path_end};
  dl_iterate_phdr(
      [](dl_phdr_info* library, std::size_t /*size*/, void* argument) {
        auto& [wanted, found] = *static_cast<Search*>(argument);
        if (std::string_view(library->dlpi_name).ends_with(wanted)) found = Imports(*library);
        return found ? 1 : 0;
      },
      &search);
  return search.found;
}

void* Imports::resolve(const char* name) const {
  void* function = dlsym(RTLD_DEFAULT, name);
  if (function == nullptr) function = dlsym(dlopen(path_, RTLD_LAZY | RTLD_NOLOAD), name);
  dlerror();  // The program must not find a failed lookup there.
  return function;
}

bool Imports::redirect(const char* name, const void* function, const void* fallback,
                       const std::function<void(void*)>& note_old) const {
  const auto* symbols = at<const Elf64_Sym>(entry(DT_SYMTAB));
  const auto* names = at<const char>(entry(DT_STRTAB));
  if (symbols == nullptr || names == nullptr) return false;
  bool found = false;
  for (const auto table : {relocations(DT_JMPREL, DT_PLTRELSZ), relocations(DT_RELA, DT_RELASZ)}) {
    for (const Elf64_Rela& relocation : table) {
      if (std::string_view(name) != &names[symbols[ELF64_R_SYM(relocation.r_info)].st_name]) continue;
      const std::uintptr_t slot = base_ + relocation.r_offset;
      // Until its first call, a slot may lead to the loader's stub.
      if (segment_of(*at<std::uintptr_t>(slot)) == nullptr) note_old(*at<void*>(slot));
      if (!write(address_of(&relocation.r_offset), address_of(fallback) - base_)) return false;
      if (!write(slot, address_of(function))) return false;
      found = true;
    }
  }
  return found;
}

std::uintptr_t Imports::entry(Elf64_Sxword tag) const {
  for (const Elf64_Dyn* each = dynamic_; each != nullptr && each->d_tag != DT_NULL; ++each) {
    if (each->d_tag == tag) return each->d_un.d_val;
  }
  return 0;
}

std::span<const Elf64_Rela> Imports::relocations(Elf64_Sxword table, Elf64_Sxword size) const {
  return {at<const Elf64_Rela>(entry(table)), entry(size) / sizeof(Elf64_Rela)};
}

const Elf64_Phdr* Imports::segment_of(std::uintptr_t address) const {
  const auto found = std::ranges::find_if(segments_, [&](const Elf64_Phdr& segment) {
    return segment.p_type == PT_LOAD && address - base_ - segment.p_vaddr < segment.p_memsz;
  });
  return found == segments_.end() ? nullptr : &*found;
}

bool Imports::write(std::uintptr_t address, std::uintptr_t value) const {
  const Elf64_Phdr* segment = segment_of(address);
  if (segment == nullptr) return false;
  const bool is_read_only =
      (segment->p_flags & PF_W) == 0 || (address >= sealed_begin_ && address < sealed_end_);
  const int usual =
      PROT_READ | ((segment->p_flags & PF_X) != 0 ? PROT_EXEC : 0) | (is_read_only ? 0 : PROT_WRITE);
  void* page = at<void>(page_of(address));
  if (mprotect(page, page_bytes(), usual | PROT_WRITE) != 0) return false;
  std::atomic_ref(*at<std::uintptr_t>(address)).store(value);
  mprotect(page, page_bytes(), usual);
  return true;
}

}  // namespace comet
