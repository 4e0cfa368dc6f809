#include "interposer/cuda/hooks/imports.hpp"

#include <dlfcn.h>

#include <mutex>
#include <utility>
#include <vector>

#include "interposer/cuda/hooks/loaded_object.hpp"

namespace comet::tap {
namespace {

struct Import {
  void** slot;
  const Hook* hook;
  bool may_be_lazy;  ///< Whether the loader may fill it only at the first call.
};

struct Importer {
  LoadedObject object;
  std::vector<Import> imports;
};

bool is_driver(const LoadedObject& object) {
  return object.is_named(library_files[static_cast<std::size_t>(Library::driver)]);
}

std::vector<Import> hooked_imports_of(const LoadedObject& object, const Switchboard& switchboard) {
  // The parts of one of these call each other.
  const bool is_hooked =
      object.is_named("libcudnn") || object.is_named("libcublas") || object.is_named("libnccl");
  std::vector<Import> imports;
  for (const auto table : object.relocations()) {
    for (const auto& entry : table) {
      const auto type = ELF64_R_TYPE(entry.r_info);
      if (type != R_X86_64_JUMP_SLOT && type != R_X86_64_GLOB_DAT &&
          (type != R_X86_64_64 || entry.r_addend != 0))
        continue;
      const ElfW(Sym)& symbol = object.symbol_of(entry);
      const Hook* hook = symbol.st_shndx == SHN_UNDEF ? switchboard.find(object.name_of(symbol)) : nullptr;
      if (hook != nullptr && (hook->library == Library::driver || !is_hooked))
        imports.push_back({at<void*>(object.base() + entry.r_offset), hook, type == R_X86_64_JUMP_SLOT});
    }
  }
  return imports;
}

/// What the loader will bind a call to, or null if that is in doubt: it looks among the global objects first.
void* expected_definition(void* handle, const char* name, const Switchboard& switchboard) {
  void* own = switchboard.look_up(handle, name);
  void* global = switchboard.look_up(RTLD_DEFAULT, name);
  return global == nullptr || global == own ? own : nullptr;
}

/// `handle` is the object's own. A slot that holds anything but the library's function is left as it is: it
/// may be for a variable of that name, or for another preloaded library's hook.
void redirect(const Importer& importer, void* handle, Switchboard& switchboard) {
  for (const auto& [slot, hook, may_be_lazy] : importer.imports) {
    void* trampoline = switchboard.bind(hook->symbol, *slot);
    if (trampoline == nullptr && may_be_lazy && hook->library != Library::driver)
      trampoline = switchboard.bind(hook->symbol, expected_definition(handle, hook->symbol, switchboard));
    if (trampoline == nullptr || trampoline == *slot) continue;
    if (!importer.object.write(slot, reinterpret_cast<ElfW(Addr)>(trampoline)) &&
        hook->library == Library::driver)
      switchboard.bypassed = true;
  }
}

void redirect_definitions(const LoadedObject& driver, Switchboard& switchboard) {
  bool is_complete = !driver.symbols().empty();
  for (const auto& symbol : driver.symbols()) {
    const Hook* hook = symbol.st_shndx != SHN_UNDEF ? switchboard.find(driver.name_of(symbol)) : nullptr;
    if (hook == nullptr) continue;
    void* real = at<void>(driver.base() + symbol.st_value);
    void* trampoline =
        ELF64_ST_TYPE(symbol.st_info) == STT_FUNC ? switchboard.bind(hook->symbol, real) : nullptr;
    is_complete &= trampoline != nullptr &&
                   driver.write(&symbol.st_value, reinterpret_cast<ElfW(Addr)>(trampoline) - driver.base());
  }
  if (!is_complete) switchboard.bypassed = true;
  switchboard.has_redirected_driver = true;
}

/// It waits until the object is fully loaded, and keeps it so. Null if it has gone. This runs its
/// constructors, if their turn has not come yet.
void* open(const LoadedObject& object) {
  void* handle = dlopen(object.path().empty() ? nullptr : object.path().c_str(), RTLD_LAZY | RTLD_NOLOAD);
  const link_map* map = nullptr;
  if (handle == nullptr || (dlinfo(handle, RTLD_DI_LINKMAP, &map) == 0 && map->l_addr == object.base()))
    return handle;
  dlclose(handle);
  return nullptr;
}

/// The driver, and the objects that import a hooked function. Nothing unless more has been loaded.
std::vector<Importer> find_importers(const Switchboard& switchboard) {
  static unsigned long long loads_seen = 0;
  struct Search {
    const Switchboard& switchboard;
    bool is_first = true;
    std::vector<Importer> found;
  } search{switchboard};
  dl_iterate_phdr(
      [](dl_phdr_info* info, std::size_t /*size*/, void* context) noexcept {
        auto& [board, is_first, found] = *static_cast<Search*>(context);
        if (std::exchange(is_first, false) && std::exchange(loads_seen, info->dlpi_adds) == info->dlpi_adds)
          return 1;
        Importer importer{LoadedObject(*info)};
        importer.imports = hooked_imports_of(importer.object, board);
        if (!importer.imports.empty() || is_driver(importer.object)) found.push_back(std::move(importer));
        return 0;
      },
      &search);
  return std::move(search.found);
}

}  // namespace

void redirect_imports(Switchboard& switchboard) {
  static std::mutex mutex;
  // Never waits, as this thread may hold the loader's lock.
  const std::unique_lock lock(mutex, std::try_to_lock);
  if (!lock) return;
  const std::vector<Importer> importers = find_importers(switchboard);
  // First the driver, so that no lazy slot is bound to its functions afterwards. It is never closed.
  for (const auto& [object, imports] : importers) {
    if (is_driver(object) && !switchboard.has_redirected_driver && open(object) != nullptr)
      redirect_definitions(object, switchboard);
  }
  for (const Importer& importer : importers) {
    void* handle = open(importer.object);
    if (handle == nullptr) continue;
    redirect(importer, handle, switchboard);
    dlclose(handle);
  }
  dlerror();  // The program must not find our failed lookups there.
}

}  // namespace comet::tap
