// Written by `./dev bench tune`, from the timings of: amd-26-2.
#pragma once

#include "gradkern/cpu/tuning/work.hpp"

namespace gradkern::detail {

// clang-format off
inline constexpr std::array<engine_prices, 7> avx512_prices{{
    {.engine = engine_kind::direct,
     .data{.multiplies = 0.402, .loads = 0.117, .sums = 0.926, .copies = 3.84, .transposes = 5.75,
         .elements = 4.19, .l2_misses = 0.742, .setups = 46.1, .short_loops = 1.47,
         .copy_calls = 270, .table_entries = 0.935, .calls = 447, .tensor_traffic = 1.19,
         .memory_traffic = 5.29, .weight_traffic = 1.01, .weight_moves = 4.44},
     .weight{.multiplies = 0.396, .loads = 0.161, .sums = 1.1, .copies = 4.58, .transposes = 4.65,
         .elements = 1.93, .setups = 61.1, .short_loops = 1.26, .copy_calls = 266,
         .table_entries = 5.63, .calls = 564, .tensor_traffic = 1.71, .memory_traffic = 7.07,
         .weight_traffic = 5.2, .weight_moves = 2.52}},
    {.engine = engine_kind::width_lanes,
     .data{.multiplies = 0.316, .loads = 0.35, .sums = 2.46, .copies = 1.8, .transposes = 3.18,
         .elements = 1.25, .setups = 134, .copy_calls = 150, .calls = 479, .tensor_traffic = 1.6,
         .memory_traffic = 9.26, .weight_traffic = 77.1, .weight_moves = 1.2},
     .weight{.multiplies = 0.166, .loads = 0.768, .sums = 3.58, .lane_sums = 3.37, .copies = 1.13,
         .transposes = 3.72, .elements = 1.43, .setups = 50.6, .copy_calls = 258, .calls = 1040,
         .tensor_traffic = 1.95, .memory_traffic = 11.6, .weight_traffic = 3.77,
         .weight_moves = 1.49}},
    {.engine = engine_kind::input_channel_lanes,
     .data{.multiplies = 0.328, .loads = 0.282, .lane_sums = 2.12, .copies = 3.72,
         .transposes = 3.72, .elements = 0.736, .setups = 32.9, .short_loops = 2.51,
         .copy_calls = 546, .table_entries = 3.69, .calls = 1010, .tensor_traffic = 1.79,
         .memory_traffic = 11.2, .weight_traffic = 2.65, .weight_moves = 4.42},
     .weight{}},
    {.engine = engine_kind::unfolded,
     .data{.multiplies = 0.36, .loads = 0.302, .sums = 1.63, .lane_sums = 2.79, .copies = 3.16,
         .transposes = 4.19, .elements = 1.18, .l2_misses = 1.21, .first_touches = 0.768,
         .setups = 639, .copy_calls = 142, .calls = 410, .tensor_traffic = 0.639,
         .memory_traffic = 7.01, .weight_traffic = 0.414, .weight_moves = 0.437},
     .weight{.multiplies = 0.375, .loads = 0.216, .sums = 0.545, .lane_sums = 2.52, .copies = 3.3,
         .transposes = 4.79, .elements = 1.09, .l2_misses = 11.3, .setups = 427, .copy_calls = 183,
         .calls = 665, .tensor_traffic = 1.04, .memory_traffic = 8.37, .weight_traffic = 2.74,
         .weight_moves = 0.783}},
    {.engine = engine_kind::winograd,
     .data{.multiplies = 0.325, .loads = 0.415, .sums = 1.57, .copies = 6.12, .transposes = 7.64,
         .elements = 1.55, .transforms = 1.24, .weight_transforms = 1.77, .checks = 12,
         .l2_misses = 0.136, .l3_misses = 1.59, .first_touches = 3.49, .setups = 338,
         .sweeps = 5.04, .calls = 977, .tensor_traffic = 6.34, .memory_traffic = 8.67,
         .weight_traffic = 3.04, .weight_moves = 9.32},
     .weight{.multiplies = 0.36, .loads = 0.397, .sums = 0.741, .copies = 9.6, .transposes = 11,
         .elements = 2.03, .transforms = 1.74, .weight_transforms = 0.65, .checks = 20.3,
         .l2_misses = 0.146, .setups = 592, .sweeps = 27.4, .calls = 828, .tensor_traffic = 4.52,
         .memory_traffic = 7.35, .weight_traffic = 11.6, .weight_moves = 1.29}},
    {.engine = engine_kind::depthwise_channels,
     .data{.multiplies = 0.299, .loads = 0.271, .sums = 2.47, .copies = 4.17, .transposes = 5.52,
         .setups = 151, .sweeps = 23.6, .lines = 13.2, .calls = 1620, .tensor_traffic = 0.896,
         .memory_traffic = 6.43, .weight_moves = 1.7},
     .weight{.multiplies = 0.502, .loads = 0.65, .sums = 1.77, .transposes = 5.23, .setups = 150,
         .sweeps = 50.8, .lines = 4.72, .calls = 4210, .tensor_traffic = 0.824,
         .memory_traffic = 6.62, .weight_moves = 1.97}},
    {.engine = engine_kind::depthwise_width,
     .data{.multiplies = 0.325, .loads = 0.262, .sums = 3.92, .copies = 4.57, .transposes = 9.08,
         .elements = 1.17, .setups = 165, .sweeps = 27, .lines = 2.91, .calls = 1080,
         .tensor_traffic = 1.22, .memory_traffic = 6.33, .weight_moves = 2.2},
     .weight{.multiplies = 0.419, .loads = 0.368, .sums = 2.29, .lane_sums = 6.44, .copies = 2.75,
         .transposes = 7.55, .elements = 1.4, .setups = 161, .sweeps = 30.7, .lines = 1.97,
         .calls = 885, .tensor_traffic = 2.8, .memory_traffic = 5.87, .weight_moves = 1.96}},
}};
// clang-format on

}  // namespace gradkern::detail
