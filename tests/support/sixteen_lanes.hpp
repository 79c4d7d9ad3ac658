// Included before all else, this gives any processor the vectors and tiles of AVX-512.
#pragma once

#define XSIMD_WITH_EMULATED 1
#define XSIMD_DEFAULT_ARCH emulated<512>
