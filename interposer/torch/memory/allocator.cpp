#include "interposer/torch/memory/allocator.hpp"

#include <dlfcn.h>
#include <elf.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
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

using Memalign = int (*)(void**, std::size_t, std::size_t) noexcept;
using Free = void (*)(void*) noexcept;

/// Where calls go that the pool does not serve. Other tools take these for libc10.so's own slots. They have a
/// page to themselves, since such a tool may leave it read-only.
struct alignas(page_size) Fallbacks {
  std::atomic<Memalign> memalign;
  std::atomic<Free> free;
} fallbacks;

Memalign plain_memalign = nullptr;

int pooled_memalign(void** result, std::size_t alignment, std::size_t size) noexcept {
  const auto memalign = fallbacks.memalign.load();
  // While a profiler watches, it is to see every tensor.
  if (size >= smallest_pooled && alignment <= page_size && memalign == plain_memalign) {
    *result = torch_pool.load()->allocate(size, PagePool::Zone::working);
    if (*result != nullptr) return 0;
  }
  return memalign(result, alignment, size);
}

void pooled_free(void* pointer) noexcept {
  PagePool* pool = torch_pool.load();
  if (pool->owns(pointer)) {
    pool->release(pointer);
  } else {
    fallbacks.free.load()(pointer);
  }
}

/// The slots through which a loaded library reaches other libraries' functions.
class Imports {
 public:
  explicit Imports(const dl_phdr_info& library)
      : base_(library.dlpi_addr), segments_(library.dlpi_phdr, library.dlpi_phnum) {
    for (const auto& segment : segments_) {
      if (segment.p_type == PT_DYNAMIC) dynamic_ = at<const Elf64_Dyn>(base_ + segment.p_vaddr);
      if (segment.p_type == PT_GNU_RELRO) {
        sealed_begin_ = page_of(base_ + segment.p_vaddr);
        sealed_end_ = page_of(base_ + segment.p_vaddr + segment.p_memsz);
      }
    }
  }

  /// Returns whether `name` is imported, and every slot of it now holds `function`. `fallback` gets what the
  /// slot held.
  ///
  /// A profiler such as memray finds the slots as this does, overwrites them, and at its end puts libc's
  /// functions there, whose `free` would abort on a pooled buffer. So each relocation is pointed at
  /// `fallback`.
  template <class Function>
  bool redirect(const char* name, Function function, std::atomic<Function>& fallback) const {
    fallback = reinterpret_cast<Function>(dlsym(RTLD_DEFAULT, name));
    const auto* symbols = at<const Elf64_Sym>(entry(DT_SYMTAB));
    const auto* names = at<const char>(entry(DT_STRTAB));
    if (symbols == nullptr || names == nullptr) return false;
    bool found = false;
    for (const auto table : {relocations(DT_JMPREL, DT_PLTRELSZ), relocations(DT_RELA, DT_RELASZ)}) {
      for (const Elf64_Rela& relocation : table) {
        if (std::string_view(name) != &names[symbols[ELF64_R_SYM(relocation.r_info)].st_name]) continue;
        const std::uintptr_t slot = base_ + relocation.r_offset;
        // Until its first call, a slot may lead to the loader's stub.
        if (segment_of(*at<std::uintptr_t>(slot)) == nullptr) fallback = *at<Function>(slot);
        if (!write(address_of(&relocation.r_offset), address_of(&fallback) - base_)) return false;
        if (!write(slot, reinterpret_cast<std::uintptr_t>(function))) return false;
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
  static std::uintptr_t address_of(const void* pointer) { return reinterpret_cast<std::uintptr_t>(pointer); }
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

  /// Null for an address outside the library.
  [[nodiscard]] const Elf64_Phdr* segment_of(std::uintptr_t address) const {
    const auto found = std::ranges::find_if(segments_, [&](const Elf64_Phdr& segment) {
      return segment.p_type == PT_LOAD && address - base_ - segment.p_vaddr < segment.p_memsz;
    });
    return found == segments_.end() ? nullptr : &*found;
  }

  [[nodiscard]] bool write(std::uintptr_t address, std::uintptr_t value) const {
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

  std::uintptr_t base_;
  std::span<const Elf64_Phdr> segments_;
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
  plain_memalign = reinterpret_cast<Memalign>(dlsym(RTLD_DEFAULT, "posix_memalign"));
  // `free` first: no pooled buffer may exist before every way of freeing one is ours.
  return c10->redirect("free", &pooled_free, fallbacks.free) &&
         c10->redirect("posix_memalign", &pooled_memalign, fallbacks.memalign);
}

}  // namespace comet
