// The kinds of work that convolution's engines count, and their prices.
#pragma once

#include <array>
#include <bit>
#include <cstddef>

#include "gradkern/ops/conv/trial.hpp"

namespace gradkern::detail {

/// One number for each kind of work: its count, or its price in cycles. The unit is one vector,
/// unless a comment gives another. To add a kind, add a line with a guess at its price. The fit
/// starts from that guess, which also serves every engine that has no fitted price for it.
template <bool Prices>
struct work_kinds {
  static constexpr double usually(double price) { return Prices ? price : 0; }

  double multiplies = usually(0.3);
  double loads = usually(0.44);           ///< by the loops that multiply
  double sums = usually(0.7);             ///< accumulators that are started and stored
  double lane_sums = usually(8);          ///< accumulators whose lanes are added up
  double copies = usually(5.6);           ///< moved between buffers of the same layout
  double transposes = usually(8);         ///< moved between layouts
  double elements = usually(5);           ///< single elements, moved to or from strided rows
  double transforms = usually(2.8);       ///< results of one axis of a Winograd transform
  double weight_transforms = usually(3);  ///< the same, of weights or their gradient
  double checks = usually(8);             ///< results that Winograd's guard judges
  double l2_misses = usually(2.8);        ///< fetched from beyond L2 again, after a first read
  double l3_misses = usually(3);          ///< those of them that come from memory
  double first_touches = usually(7);      ///< written to memory that the call has just allocated
  double setups = usually(140);       ///< calls that prepare a kernel, for one tile or one product
  double sweeps = usually(40);        ///< calls of a sliding kernel, or of one point's product
  double lines = usually(10);         ///< lines that a sliding kernel starts and ends
  double short_loops = usually(2);    ///< innermost loops that a register tile starts
  double copy_calls = usually(100);   ///< of `copy_block`
  double table_entries = usually(1);  ///< rows or runs that are listed for a product
  double cold_lines = usually(10);    ///< cache lines of a tensor that a product waits for
  double conversions = usually(0.5);  ///< widened from a 16-bit dtype, or narrowed to it

  // The choice counts these itself, alike for all engines. Only their fitted prices differ.
  double calls = usually(1000);
  double tensor_traffic = usually(1);  ///< of both tensors as they are stored, if they exceed L2
  double memory_traffic = usually(1);  ///< the same, if they exceed L3
  double weight_traffic = usually(1);  ///< of the plain weights, if they exceed L2
  double weight_moves = usually(2);    ///< plain weights that the call packs, or gradients stored

  void add_moves(double vectors, bool same_layout) {
    (same_layout ? copies : transposes) += vectors;
  }

  /// Adds so many `times` the work of `other`.
  [[gnu::noinline]] void add(const work_kinds& other, double times) {
    auto sum = as_array();
    const auto more = other.as_array();
    for (std::size_t i = 0; i < sum.size(); ++i) sum[i] += times * more[i];
    *this = std::bit_cast<work_kinds>(sum);
  }

  constexpr auto as_array() const {
    return std::bit_cast<std::array<double, sizeof(work_kinds) / sizeof(double)>>(*this);
  }
};

using work_counts = work_kinds<false>;
using work_prices = work_kinds<true>;

inline double cycles_of(const work_counts& work, const work_prices& prices) {
  const auto count = work.as_array();
  const auto price = prices.as_array();
  double cycles = 0;
  for (std::size_t i = 0; i < count.size(); ++i) cycles += count[i] * price[i];
  return cycles;
}

/// What work costs in one engine. Its two passes have different loops, and so different prices.
struct engine_prices {
  engine_kind engine;
  work_prices data;
  work_prices weight;
};

}  // namespace gradkern::detail
