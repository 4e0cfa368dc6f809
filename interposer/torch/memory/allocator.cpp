#include "interposer/torch/memory/allocator.hpp"

#include <elf.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <optional>
#include <span>
#include <string_view>

namespace comet {
namespace {

// Below this, malloc reuses memory well, and whole pages would waste it.
constexpr std::size_t smallest_pooled = std::size_t{64} << 10;

std::atomic<PagePool*> torch_pool{nullptr};

int pooled_memalign(void** result, std::size_t alignment, std::size_t size) noexcept {
  if (size >= smallest_pooled && alignment <= page_size) {
    *result = torch_pool.load()->allocate(size, PagePool::Zone::working);
    if (*result != nullptr) return 0;
  }
  return posix_memalign(result, alignment, size);
}

void pooled_free(void* pointer) noexcept {
  PagePool* pool = torch_pool.load();
  if (pool->owns(pointer)) {
    pool->release(pointer);
  } else {
    std::free(pointer);  // NOLINT(*-no-malloc): it stands in for free.
  }
}

/// The slots through which a loaded library reaches other libraries' functions.
class Imports {
 public:
  explicit Imports(const dl_phdr_info& library) : base_(library.dlpi_addr) {
    for (const auto& segment : std::span(library.dlpi_phdr, library.dlpi_phnum)) {
      if (segment.p_type == PT_DYNAMIC) dynamic_ = at<const Elf64_Dyn>(base_ + segment.p_vaddr);
      if (segment.p_type == PT_GNU_RELRO) {
        sealed_begin_ = page_of(base_ + segment.p_vaddr);
        sealed_end_ = page_of(base_ + segment.p_vaddr + segment.p_memsz);
      }
    }
  }

  /// Returns whether `name` is imported, and every slot of it now holds `function`.
  bool redirect(std::string_view name, void* function) const {
    const auto* symbols = at<const Elf64_Sym>(entry(DT_SYMTAB));
    const auto* names = at<const char>(entry(DT_STRTAB));
    if (symbols == nullptr || names == nullptr) return false;
    bool found = false;
    for (const auto table : {relocations(DT_JMPREL, DT_PLTRELSZ), relocations(DT_RELA, DT_RELASZ)}) {
      for (const Elf64_Rela& relocation : table) {
        if (name != &names[symbols[ELF64_R_SYM(relocation.r_info)].st_name]) continue;
        if (!write(base_ + relocation.r_offset, function)) return false;
        found = true;
      }
    }
    return found;
  }

 private:
  template <typename T>
  static T* at(std::uintptr_t address) {
    return reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr): ELF holds integers.
  }
  static std::uintptr_t page_bytes() { return static_cast<std::uintptr_t>(sysconf(_SC_PAGESIZE)); }
  static std::uintptr_t page_of(std::uintptr_t address) { return address - address % page_bytes(); }

  /// glibc has already made the addresses among these absolute.
  [[nodiscard]] std::uintptr_t entry(Elf64_Sxword tag) const {
    for (const Elf64_Dyn* each = dynamic_; each != nullptr && each->d_tag != DT_NULL; ++each) {
      if (each->d_tag == tag) return each->d_un.d_val;
    }
    return 0;
  }

  [[nodiscard]] std::span<const Elf64_Rela> relocations(Elf64_Sxword table, Elf64_Sxword size) const {
    return {at<const Elf64_Rela>(entry(table)), entry(size) / sizeof(Elf64_Rela)};
  }

  bool write(std::uintptr_t slot, void* function) const {
    void* page = at<void>(page_of(slot));
    const bool sealed = slot >= sealed_begin_ && slot < sealed_end_;
    if (sealed && mprotect(page, page_bytes(), PROT_READ | PROT_WRITE) != 0) return false;
    std::atomic_ref(*at<void*>(slot)).store(function);
    if (sealed) mprotect(page, page_bytes(), PROT_READ);
    return true;
  }

  std::uintptr_t base_;
  const Elf64_Dyn* dynamic_ = nullptr;
  std::uintptr_t sealed_begin_ = 0, sealed_end_ = 0;
};

}  // namespace

bool serve_torch_from(PagePool& pool) {
  std::optional<Imports> c10;
  dl_iterate_phdr(
      [](dl_phdr_info* library, std::size_t /*size*/, void* found) {
        if (!std::string_view(library->dlpi_name).ends_with("/libc10.so")) return 0;
        static_cast<std::optional<Imports>*>(found)->emplace(*library);
        return 1;
      },
      &c10);
  if (!c10) return false;
  torch_pool = &pool;
  // `free` first: no pooled buffer may exist before every way of freeing one is ours.
  return c10->redirect("free", reinterpret_cast<void*>(&pooled_free)) &&
         c10->redirect("posix_memalign", reinterpret_cast<void*>(&pooled_memalign));
}

}  // namespace comet
