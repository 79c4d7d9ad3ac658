// What this build was compiled for, and what the processor could run. It needs no xsimd or Eigen.
#pragma once

#include <iosfwd>
#include <string>

#ifdef __x86_64__
#include <cpuid.h>
#endif

#include "gradkern/core/error.hpp"
#include "gradkern/cpu/isa.hpp"
#include "gradkern/version.hpp"

#ifndef GRADKERN_COMPILED
#include "gradkern/cpu/threads.hpp"
#endif

namespace gradkern {

/// A level of instruction set, with the flags that use all of it and no more. Each x86 level
/// includes, and compares greater than, those before it.
enum class isa {
  sse,     ///< -march=x86-64
  avx,     ///< -march=x86-64-v2 -mavx
  avx2,    ///< -march=x86-64-v3, which adds AVX2, FMA, F16C, BMI1, BMI2, LZCNT and MOVBE
  avx512,  ///< -march=x86-64-v4, which adds AVX-512 F, BW, CD, DQ and VL
  neon,    ///< -march=armv8-a
};

inline std::string to_string(isa level) {
  constexpr const char* names[] = {"sse", "avx", "avx2", "avx512", "neon"};
  return names[static_cast<int>(level)];
}

/// What `build_info` returns.
struct build_description {
  /// As in "1.2.3".
  const char* version;
  /// The kernels in use: those that the calling file's flags select, or the compiled library chose.
  isa compiled_isa;
  /// The highest level that this processor and its operating system support in full.
  isa best_isa;
  /// The most threads that a call on `cpu{}` would use now.
  int threads;
};

inline std::string to_string(const build_description& info) {
  return detail::message("gradkern ", info.version, ", compiled for ", info.compiled_isa,
                         ", best here ", info.best_isa, ", ", info.threads,
                         info.threads == 1 ? " thread" : " threads");
}

// These are templates so that only a file that prints needs <ostream>.

template <class Traits>
auto& operator<<(std::basic_ostream<char, Traits>& out, isa level) {
  return out << to_string(level);
}

template <class Traits>
auto& operator<<(std::basic_ostream<char, Traits>& out, const build_description& info) {
  return out << to_string(info);
}

// Were these shared between builds, the linker could keep a copy that the processor cannot run.
namespace detail {  // NOLINT(modernize-concat-nested-namespaces): clang-format 14 misreads that
inline namespace GRADKERN_ISA {

#ifdef __x86_64__
/// What CPUID answers for one leaf: zeros, if the processor has no such leaf.
struct cpuid_leaf {
  explicit cpuid_leaf(unsigned leaf) { __get_cpuid_count(leaf, 0, &eax, &ebx, &ecx, &edx); }
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
};

/// The registers that the operating system saves. It faults unless CPUID reports OSXSAVE.
[[gnu::target("xsave")]] inline unsigned saved_registers() {
  return static_cast<unsigned>(__builtin_ia32_xgetbv(0));
}

// Every feature of a level is asked for, because a virtual machine may hide any one.
// __builtin_cpu_supports would not do: clang 14's knows neither F16C nor MOVBE.
inline isa best_isa() {
  constexpr unsigned v2 =
      bit_SSE3 | bit_SSSE3 | bit_SSE4_1 | bit_SSE4_2 | bit_POPCNT | bit_CMPXCHG16B;
  constexpr unsigned v4 = bit_AVX512F | bit_AVX512BW | bit_AVX512CD | bit_AVX512DQ | bit_AVX512VL;
  constexpr unsigned xmm_and_ymm = 0x06;
  constexpr unsigned masks_and_zmm = 0xe0;
  const auto has = [](unsigned word, unsigned bits) { return (word & bits) == bits; };
  const unsigned basic = cpuid_leaf(1).ecx;
  const unsigned structured = cpuid_leaf(7).ebx;
  const unsigned extended = cpuid_leaf(0x80000001).ecx;
  const unsigned saved = has(basic, bit_OSXSAVE) ? saved_registers() : 0;

  if (!has(basic, v2 | bit_AVX) || !has(extended, bit_LAHF_LM) || !has(saved, xmm_and_ymm)) {
    return isa::sse;
  }
  if (!has(structured, bit_AVX2 | bit_BMI | bit_BMI2) ||
      !has(basic, bit_FMA | bit_F16C | bit_MOVBE) || !has(extended, bit_LZCNT)) {
    return isa::avx;
  }
  return has(structured, v4) && has(saved, masks_and_zmm) ? isa::avx512 : isa::avx2;
}
#else
inline isa best_isa() {
  return isa::GRADKERN_ISA;
}
#endif

}  // namespace GRADKERN_ISA
}  // namespace detail

inline namespace GRADKERN_KERNELS {

/// Describes the kernels that the calling file runs, and the machine.
#ifdef GRADKERN_COMPILED
[[gnu::visibility("default")]] build_description build_info();
#else
inline build_description build_info() {
  return {.version = GRADKERN_VERSION_STRING,
          .compiled_isa = isa::GRADKERN_ISA,
          .best_isa = detail::best_isa(),
          .threads = detail::default_threads()};
}
#endif

}  // namespace GRADKERN_KERNELS
}  // namespace gradkern
