// Written by `./dev bench tune`.
#pragma once

#include "gradkern/cpu/tuning/work.hpp"

namespace gradkern::detail {

inline constexpr std::array<engine_prices, 0> avx512_prices{};

}  // namespace gradkern::detail
