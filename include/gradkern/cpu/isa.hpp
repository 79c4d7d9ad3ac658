// The instruction set that the compiler's flags select.
#pragma once

#if defined(__AVX512F__)
#define GRADKERN_ISA avx512
#elif defined(__AVX2__)
#define GRADKERN_ISA avx2
#elif defined(__AVX__)
#define GRADKERN_ISA avx
#elif defined(__SSE2__)
#define GRADKERN_ISA sse
#elif defined(__aarch64__)
#define GRADKERN_ISA neon
#else
#error "gradkern's CPU back end needs x86-64 or AArch64"
#endif

// `gk::cpu` lives in an inline namespace of this name, so that calls whose kernels differ do not
// link under one symbol. The compiled library's modules share the name that its callers use.
#if defined(GRADKERN_COMPILED) || defined(GRADKERN_MODULE_BACKEND)
#define GRADKERN_KERNELS compiled
#else
#define GRADKERN_KERNELS GRADKERN_ISA
#endif
