#include "interposer/cuda/hooks/loaded_object.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstring>

namespace comet::tap {
namespace {

/// The start of a GNU hash table. A filter, the buckets and their chains follow.
struct GnuHash {
  std::uint32_t buckets, first_symbol, filter_words, shift;

  [[nodiscard]] std::size_t count_symbols() const {
    const auto* filter = reinterpret_cast<const ElfW(Addr)*>(this + 1);
    const std::span starts(reinterpret_cast<const std::uint32_t*>(filter + filter_words), buckets);
    std::uint32_t last = starts.empty() ? 0 : std::ranges::max(starts);
    if (last < first_symbol) return first_symbol;
    while (starts.data()[buckets + last - first_symbol] % 2 == 0) ++last;  // An odd hash ends a chain.
    return last + 1;
  }
};

}  // namespace

LoadedObject::LoadedObject(const dl_phdr_info& info)
    : path_(info.dlpi_name), base_(info.dlpi_addr), segments_(info.dlpi_phdr, info.dlpi_phnum) {
  const auto dynamic = std::ranges::find(segments_, ElfW(Word){PT_DYNAMIC}, &ElfW(Phdr)::p_type);
  // In a writable segment, the loader has made these addresses absolute.
  if (dynamic == segments_.end() || (dynamic->p_flags & PF_W) == 0) return;
  for (const auto* entry = at<ElfW(Dyn)>(base_ + dynamic->p_vaddr); entry->d_tag != DT_NULL; ++entry) {
    if (entry->d_tag > 0 && entry->d_tag < DT_NUM)
      tags_[static_cast<std::size_t>(entry->d_tag)] = entry->d_un.d_ptr;
    if (entry->d_tag == DT_GNU_HASH) gnu_hash_ = entry->d_un.d_ptr;
  }
}

bool LoadedObject::is_named(const char* prefix) const {
  return std::strncmp(basename(path_.c_str()), prefix, std::strlen(prefix)) == 0;
}

std::array<std::span<const ElfW(Rela)>, 2> LoadedObject::relocations() const {
  const auto table = [&](std::size_t start, std::size_t size) {
    return std::span(at<const ElfW(Rela)>(tags_[start]), tags_[size] / sizeof(ElfW(Rela)));
  };
  return {table(DT_JMPREL, DT_PLTRELSZ), table(DT_RELA, DT_RELASZ)};
}

const ElfW(Sym) & LoadedObject::symbol_of(const ElfW(Rela) & relocation) const {
  return at<ElfW(Sym)>(tags_[DT_SYMTAB])[ELF64_R_SYM(relocation.r_info)];
}

std::span<const ElfW(Sym)> LoadedObject::symbols() const {
  const std::size_t count = gnu_hash_ != 0        ? at<GnuHash>(gnu_hash_)->count_symbols()
                            : tags_[DT_HASH] != 0 ? at<std::uint32_t>(tags_[DT_HASH])[1]
                                                  : 0;
  return {at<ElfW(Sym)>(tags_[DT_SYMTAB]), count};
}

const char* LoadedObject::name_of(const ElfW(Sym) & symbol) const {
  return at<char>(tags_[DT_STRTAB] + symbol.st_name);
}

int LoadedObject::protection_of(ElfW(Addr) address, ElfW(Addr) page_size) const {
  int protection = PROT_READ;
  for (const auto& segment : segments_) {
    const ElfW(Addr) start = (base_ + segment.p_vaddr) / page_size * page_size;
    const ElfW(Addr) end = base_ + segment.p_vaddr + segment.p_memsz;
    // The loader seals only whole pages.
    if (segment.p_type == PT_GNU_RELRO && address >= start && address < end / page_size * page_size)
      return PROT_READ;
    if (segment.p_type != PT_LOAD || address < start || address >= end) continue;
    protection |=
        ((segment.p_flags & PF_W) != 0 ? PROT_WRITE : 0) | ((segment.p_flags & PF_X) != 0 ? PROT_EXEC : 0);
  }
  return protection;
}

bool LoadedObject::write(const void* word, ElfW(Addr) value) const {
  const auto address = reinterpret_cast<ElfW(Addr)>(word);
  const auto page_size = static_cast<ElfW(Addr)>(getpagesize());
  void* page = at<void>(address / page_size * page_size);
  const int protection = protection_of(address, page_size);
  const bool is_sealed = (protection & PROT_WRITE) == 0;
  if (is_sealed && mprotect(page, page_size, protection | PROT_WRITE) != 0) return false;
  std::atomic_ref(*at<ElfW(Addr)>(address)).store(value);
  if (is_sealed) mprotect(page, page_size, protection);
  return true;
}

}  // namespace comet::tap
