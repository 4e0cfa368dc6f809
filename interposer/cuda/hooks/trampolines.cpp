// libcomet.so's half of the CUDA tap. Calls reach a trampoline by three routes: dlsym, cuGetProcAddress, and
// the loader's tables, which imports.cpp rewrites. Unless the tap is on, each jumps on with its registers as
// they were.
//
// None of NVIDIA's names is exported. A library that loads the driver at run time may keep its functions in
// variables of the same names, and an exported function would take the place of such a variable.
#include <dlfcn.h>
#include <link.h>
#include <pthread.h>

#include <climits>
#include <cstdio>
#include <cstring>
#include <ctime>
#include <utility>

#include "interposer/cuda/hooks/hooks.hpp"
#include "interposer/preload.hpp"

#define LIBCOMET_TRAMPOLINES(...) "trampoline\ntrampoline\ntrampoline\n"

asm(R"(
  .pushsection .text
  .set .Lslot, 0
  .macro trampoline
    endbr64
    mov $.Lslot, %r11d
    jmp .Lenter
    .p2align 4
    .set .Lslot, .Lslot + 1
  .endm
  .macro each_register move_word, move_double
    \move_word 0, %rdi; \move_word 8, %rsi; \move_word 16, %rdx
    \move_word 24, %rcx; \move_word 32, %r8; \move_word 40, %r9
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7
      \move_double (48+8*\n), %xmm\n
    .endr
  .endm
  .macro save offset, register
    movq \register, \offset(%rsp)
  .endm
  .macro load offset, register
    movq \offset(%rsp), \register
  .endm

  .p2align 4
  .hidden comet_trampolines
  .globl comet_trampolines
comet_trampolines:
  .cfi_startproc
)" LIBCOMET_HOOKS(LIBCOMET_TRAMPOLINES) R"(
.Lenter:
  push %rbp
  .cfi_adjust_cfa_offset 8
  sub $120, %rsp
  .cfi_adjust_cfa_offset 120
  each_register save, save
  mov %rsp, %rsi
  mov %r11d, %edi
  sub $8, %rsp
  .cfi_adjust_cfa_offset 8
  call comet_enter
  add $8, %rsp
  .cfi_adjust_cfa_offset -8
  mov %rax, %r11
  each_register load, load
  mov 112(%rsp), %rax
  add $128, %rsp
  .cfi_adjust_cfa_offset -128
  test %r11, %r11
  jz 1f
  jmp *%r11
1:ret
  .cfi_endproc

  # It must jump: the real dlsym takes the meaning of RTLD_NEXT and RTLD_DEFAULT from its return address.
  .globl dlsym
  .type dlsym, @function
dlsym:
  .cfi_startproc
  endbr64
  sub $24, %rsp
  .cfi_adjust_cfa_offset 24
  save 0, %rdi
  save 8, %rsi
  call comet_look_up
  load 0, %rdi
  load 8, %rsi
  add $24, %rsp
  .cfi_adjust_cfa_offset -24
  test %rax, %rax
  jnz 1f
  jmp *%rdx
1:ret
  .cfi_endproc
  .size dlsym, . - dlsym
  .popsection
)");

using namespace comet::tap;
using Dlsym = void* (*)(void*, const char*);

static_assert(offsetof(Frame, result) == 112 && sizeof(Frame) == 136);

extern "C" {
[[gnu::visibility("hidden")]] extern std::array<char, 16> comet_trampolines[hooks.size() * routes];
[[gnu::visibility("default")]] extern Switchboard comet_switchboard;
}

namespace {

constexpr std::uint64_t per_thread_streams = 2;
constexpr std::time_t seconds_to_start = 3;

std::array<std::atomic<void*>, hooks.size() * routes> reals;

Dlsym real_dlsym() {
  static constinit std::atomic<void*> real;
  if (real == nullptr) real = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.2.5");
  return reinterpret_cast<Dlsym>(real.load());
}

/// Another preloaded library may hook dlsym too, and must not lose its turn.
Dlsym next_dlsym() {
  static constinit std::atomic<void*> next;
  if (next == nullptr) {
    // Null if dlvsym has found that library's already, as it does where there are no symbol versions.
    void* found = real_dlsym()(RTLD_NEXT, "dlsym");
    next = found != nullptr ? found : reinterpret_cast<void*>(real_dlsym());
  }
  return reinterpret_cast<Dlsym>(next.load());
}

void* look_up(void* handle, const char* symbol) { return next_dlsym()(handle, symbol); }

const Hook* find(const char* symbol) {
  if (std::strncmp(symbol, "cu", 2) != 0 && std::strncmp(symbol, "nccl", 4) != 0) return nullptr;
  for (const Hook& hook : hooks) {
    if (std::strcmp(hook.symbol, symbol) == 0) return &hook;
  }
  return nullptr;
}

/// The form of a call that cuGetProcAddress gives for this version and these flags.
const Hook* find(const char* name, int version, std::uint64_t flags) {
  const Hook* found = nullptr;
  for (const Hook& hook : hooks) {
    if (hook.library != Library::driver || hook.since > version || std::strcmp(hook.name, name) != 0)
      continue;
    if (flags == per_thread_streams || std::strstr(hook.symbol, "_pt") == nullptr) found = &hook;
  }
  return found;
}

bool is_trampoline(const void* function) {
  const auto offset =
      reinterpret_cast<std::uintptr_t>(function) - reinterpret_cast<std::uintptr_t>(comet_trampolines);
  return offset < sizeof comet_trampolines;
}

void* trampoline_to(const Hook& hook, Route route, void* real) {
  if (is_trampoline(real)) return real;
  Dl_info owner{};
  const char* file = library_files[static_cast<std::size_t>(hook.library)];
  if (dladdr(real, &owner) == 0 || std::strncmp(basename(owner.dli_fname), file, std::strlen(file)) != 0)
    return nullptr;
  const auto slot = static_cast<std::size_t>(&hook - hooks.data()) * routes + static_cast<std::size_t>(route);
  void* earlier = nullptr;
  return reals[slot].compare_exchange_strong(earlier, real) || earlier == real ? &comet_trampolines[slot]
                                                                               : nullptr;
}

bool is_variable(void* address) {
  Dl_info owner{};
  void* symbol = nullptr;
  return dladdr1(address, &owner, &symbol, RTLD_DL_SYMENT) != 0 && symbol != nullptr &&
         ELF64_ST_TYPE(static_cast<const ElfW(Sym)*>(symbol)->st_info) == STT_OBJECT;
}

/// For a function that the program has asked for, and will call.
void* substitute(const Hook& hook, Route route, void* real) {
  void* trampoline = trampoline_to(hook, route, real);
  if (trampoline == nullptr && hook.library == Library::driver && !is_variable(real))
    comet_switchboard.bypassed = true;
  return trampoline;
}

void* bind(const char* symbol, void* real) {
  const Hook* hook = find(symbol);
  return hook != nullptr ? trampoline_to(*hook, Route::linker, real) : nullptr;
}

bool is_loaded(Library library) {
  return loaded_library(library_files[static_cast<std::size_t>(library)]) != nullptr;
}

int get_proc_address(void* real, const Frame& frame) {
  using Word = std::uint64_t;
  const auto& [name, out, version, flags, status, unused] = frame.words;
  const int result =
      reinterpret_cast<int (*)(Word, Word, Word, Word, Word)>(real)(name, out, version, flags, status);
  void** function = reinterpret_cast<void**>(out);
  if (result != 0 || function == nullptr || *function == nullptr) return result;
  const Hook* hook = find(reinterpret_cast<const char*>(name), static_cast<int>(version), flags);
  if (hook == nullptr) return result;
  if (static_cast<int>(version) > newest_cuda) {
    comet_switchboard.bypassed = true;
  } else if (void* trampoline = substitute(*hook, Route::proc_address, *function)) {
    *function = trampoline;
  }
  return result;
}

/// Loads the core, and calls one of its entry points.
void call_core(const char* entry_point) {
  const char* own = comet::preload_path();
  std::array<char, PATH_MAX + 32> path{};
  std::snprintf(path.data(), path.size(), "%.*slibcomet_core.so", static_cast<int>(basename(own) - own), own);
  void* core = dlopen(path.data(), RTLD_NOW | RTLD_LOCAL);
  if (void* entry = core != nullptr ? real_dlsym()(core, entry_point) : nullptr) {
    reinterpret_cast<void (*)(Switchboard*)>(entry)(&comet_switchboard);
  } else {
    std::fprintf(stderr, "libcomet: warning: cannot start, so nothing is compressed: %s\n", dlerror());
    comet_switchboard.state = State::off;
  }
}

/// The core decides whether the tap runs.
void start() {
  static pthread_mutex_t starting = PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;
  static constinit std::atomic<std::time_t> deadline;
  // Another thread waits for the outcome, but not for ever: it may hold the loader's lock, which the first
  // one needs. What it allocates after that is left alone.
  std::time_t none = 0;
  deadline.compare_exchange_strong(none, std::time(nullptr) + seconds_to_start);
  const timespec until{.tv_sec = deadline, .tv_nsec = 0};
  if (pthread_mutex_timedlock(&starting, &until) != 0) return;
  static bool has_tried = false;
  if (!std::exchange(has_tried, true)) call_core("comet_cuda_tap_start");
  pthread_mutex_unlock(&starting);
}

/// A cuDNN program that links to the driver may call it before any lookup shows that a device is in use.
[[gnu::constructor]] void redirect_linked_calls() {
  if (is_loaded(Library::driver) && is_loaded(Library::cudnn)) call_core("comet_cuda_tap_redirect");
}

}  // namespace

constinit Switchboard comet_switchboard{.bind = bind, .find = find, .look_up = look_up};

/// Returns where to jump, or null if the frame holds the result.
extern "C" [[gnu::used]] void* comet_enter(unsigned slot, Frame& frame) {
  const std::size_t index = slot / routes;
  const Hook& hook = hooks[index];
  void* real = reals[slot];
  if (comet_switchboard.state == State::off) return real;
  if (hook.kind == Kind::lookup) {
    frame.result = static_cast<std::uint64_t>(get_proc_address(real, frame));
    return nullptr;
  }
  if (comet_switchboard.state == State::waiting) {
    if (hook.kind == Kind::stop || hook.kind == Kind::peer) comet_switchboard.bypassed = true;
    if ((hook.kind == Kind::start || hook.kind == Kind::allocate) && is_loaded(Library::cudnn)) start();
  }
  return comet_switchboard.state == State::on && comet_switchboard.handle(index, real, frame) ? nullptr
                                                                                              : real;
}

/// Returned in two registers: the answer, or else the function to jump to.
struct Answer {
  void* trampoline;
  Dlsym real;
};

extern "C" [[gnu::used]] Answer comet_look_up(void* handle, const char* symbol) {
  const Dlsym real = next_dlsym();
  const Hook* hook = comet_switchboard.state == State::off ? nullptr : find(symbol);
  // What these two find depends on the caller, so only the driver's own table can lead them to a trampoline.
  if (hook != nullptr && (handle == RTLD_DEFAULT || handle == RTLD_NEXT)) {
    if (hook->library == Library::driver && !comet_switchboard.has_redirected_driver &&
        is_loaded(Library::driver))
      comet_switchboard.bypassed = true;
    return {nullptr, real};
  }
  void* found = hook != nullptr ? real(handle, symbol) : nullptr;
  return {found != nullptr ? substitute(*hook, Route::dlsym, found) : nullptr, real};
}
