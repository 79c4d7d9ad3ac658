// The instruction set that the compiler's flags select.
#pragma once

// Entry points live in an inline namespace of this name, so that code built for two instruction
// sets does not link under one symbol.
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
