// Tuning for AVX and AVX2. The usual GEMM tile is 6 rows by 2 vectors.
#pragma once

#include "gradkern/cpu/tuning/tuning.hpp"

namespace gradkern::detail {

inline constexpr cpu_tuning avx2_tuning{
    .registers{.count = 16, .multiplies_by_lane = false, .fma_chains = 8},
    .tiles{.max_rows = 8, .max_vectors = 4, .panel_vectors = 2},
    .caches{.l1 = 32 << 10, .l2 = 512 << 10, .l3 = 8 << 20},
    .shares{.box{1, 2},
            .resident_weights{1, 2},
            .box_beside_streamed{3, 4},
            .weight_panel{1, 4},
            .gradient_block{1, 2},
            .reduction_wave{1, 4},
            .transposed_patch{1, 3},
            .patch_group{1, 4}},
    .prices = price_table::avx2,
    .margins{.winograd_lead = 0.85,
             .worth_an_estimate = 6e3,
             .worth_a_search = 1e5,
             .worth_more_memory = 2e8},
};

}  // namespace gradkern::detail
