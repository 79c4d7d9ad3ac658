// Finds an engine's prices among the fitted ones.
#pragma once

#include <span>

#include "gradkern/cpu/tuning/prices/avx2.hpp"
#include "gradkern/cpu/tuning/prices/avx512.hpp"
#include "gradkern/cpu/tuning/prices/sse.hpp"
#include "gradkern/cpu/tuning/tuning.hpp"

namespace gradkern::detail {

constexpr std::span<const engine_prices> fitted_prices(price_table table) {
  if (table == price_table::avx512) return avx512_prices;
  if (table == price_table::avx2) return avx2_prices;
  return sse_prices;
}

/// An engine that is newer than the fit has the usual prices.
template <price_table Table>
const work_prices& prices_of(engine_kind engine, bool weight_gradient) {
  static constexpr work_prices usual;
  constexpr std::span<const engine_prices> fitted = fitted_prices(Table);
  for (const engine_prices& entry : fitted) {
    if (entry.engine == engine) return weight_gradient ? entry.weight : entry.data;
  }
  return usual;
}

}  // namespace gradkern::detail
