// Refuses the compiler flags under which the kernels would give wrong results with no warning.
//
// They test for NaN and infinity, round by adding and subtracting a constant, and compensate sums.
// A compiler that may assume finite values or regroup arithmetic removes all three.
#pragma once

#if defined(__FAST_MATH__) || (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__) || \
    defined(__ASSOCIATIVE_MATH__) || defined(__RECIPROCAL_MATH__) || defined(__NO_SIGNED_ZEROS__)
#error gradkern needs IEEE arithmetic, which -ffast-math, -Ofast and their parts give up: \
use -O3 in place of -Ofast, and add -fno-fast-math after the others in files that call gradkern
#elif defined(__clang__) && !defined(__CUDACC__)
// clang has no macro for -funsafe-math-optimizations or its parts. But it refuses the second pragma
// under them, and quotes that line. Some targets ignore these pragmas.
#pragma clang diagnostic push
#pragma clang diagnostic ignored "-Wignored-pragmas"
#pragma float_control(push)
#pragma float_control(except, on)  // gradkern needs IEEE arithmetic: add -fno-fast-math
#pragma float_control(pop)
#pragma clang diagnostic pop
#endif
