// The SIMD backend, compiled once for each instruction set and chosen at run time.
#include <algorithm>
#include <cstring>

#include "codec/format/bits.hpp"
#include "codec/host/kernels.hpp"
#include "codec/host/shuffles.hpp"

// The kernels need vectors of a size known at compile time, and SSSE3 alone is too old to be worth its build.
#define HWY_DISABLED_TARGETS (HWY_SSSE3 | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128 | HWY_RVV)
// For its compress and expand instructions. Older versions of Highway leave it out unless asked.
#define HWY_WANT_AVX3_DL
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "codec/host/simd.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h comes first.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace comet::host::HWY_NAMESPACE {

#if HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_EMU128

const Kernels& target_kernels() { return scalar_kernels(); }

#else

namespace {

namespace hn = hwy::HWY_NAMESPACE;

#if HWY_ARCH_X86_64 && HWY_TARGET <= HWY_AVX2
HWY_INLINE std::uint64_t extract_bits(std::uint64_t word, std::uint64_t mask) {
  return _pext_u64(word, mask);
}
HWY_INLINE std::uint64_t deposit_bits(std::uint64_t word, std::uint64_t mask) {
  return _pdep_u64(word, mask);
}
/// Before Zen 3, AMD runs those two instructions in microcode, at several cycles for each bit of the mask.
bool deposits_fast() { return !__builtin_cpu_is("amdfam15h") && !__builtin_cpu_is("amdfam17h"); }
#else
using format::deposit_bits;
using format::extract_bits;
bool deposits_fast() { return false; }
#endif

#include "codec/host/bitmap-inl.hpp"
#include "codec/host/loops-inl.hpp"
#include "codec/host/simd_bits-inl.hpp"
#include "codec/host/simd_lanes-inl.hpp"
// These build on the helpers of the two above.
#include "codec/host/simd_dithered-inl.hpp"
#include "codec/host/simd_floats-inl.hpp"
#include "codec/host/simd_survey-inl.hpp"
#include "codec/host/simd_symbols-inl.hpp"
// This replaces some of those.
#include "codec/host/simd_avx2-inl.hpp"

Kernels make_kernels() {
  Kernels kernels{};
  set_loops(kernels);
  set_bitmap_coder(kernels);
  set_bit_kernels(kernels);
  set_symbol_kernels(kernels);
  set_float_kernels(kernels);
  set_dithered_kernels(kernels);
  kernels.survey = survey;
  kernels.sum_runs = sum_runs;
  set_avx2_kernels(kernels);
  return kernels;
}

}  // namespace

const Kernels& target_kernels() {
  static const Kernels kernels = make_kernels();
  return kernels;
}

#endif

const char* target_name() { return hwy::TargetName(HWY_TARGET); }

}  // namespace comet::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace comet {
namespace host {

HWY_EXPORT(target_kernels);
HWY_EXPORT(target_name);

const Kernels& simd_kernels() { return HWY_DYNAMIC_DISPATCH(target_kernels)(); }

}  // namespace host

std::string_view simd_target() {
  using namespace host;  // The macro cannot take a qualified name.
  return HWY_DYNAMIC_DISPATCH(target_name)();
}

}  // namespace comet
#endif
