// The fields of an instruction set's tuning table. The tables lie beside this file, and their
// prices, which `./dev bench tune` fits to timings, in prices/.
//
// A table is compiled in, and nothing in it is read from the machine: it sets the blocking and the
// choice of engine, which set the order of sums and so the bits of a result.
#pragma once

#include "gradkern/core/integer.hpp"

namespace gradkern::detail {

struct register_file {
  int count;
  /// NEON multiplies by any lane of a register at no cost, where x86 broadcasts from memory.
  bool multiplies_by_lane;
  /// The independent accumulators that it takes to keep the FMA units busy.
  int fma_chains;
};

/// The register tiles of the micro-kernels. `arch_traits` derives a tile's rows from its width.
struct tile_sizes {
  int max_rows;       ///< of a GEMM tile; each takes an address register, and x86 can spare eight
  int max_vectors;    ///< the widest GEMM tile
  int panel_vectors;  ///< the width at which a GEMM tile loads least for each multiply
};

/// In bytes. They are the smallest that are usual among processors with the instruction set.
struct cache_sizes {
  index_t l1;
  index_t l2;
  index_t l3;
};

struct cache_share {
  index_t numerator;
  index_t denominator;

  constexpr index_t of(index_t size) const { return size * numerator / denominator; }
};

/// How much of the L2 cache each working set of a convolution may fill.
struct l2_shares {
  cache_share box;                  ///< the inputs and the sums of one box of positions
  cache_share resident_weights;     ///< weights up to this size stay in cache between boxes
  cache_share box_beside_streamed;  ///< a box, when the weights are larger and stream past it
  cache_share weight_panel;         ///< one panel of weights, for one block of source channels
  cache_share gradient_block;       ///< the partial sum of one block of a weight gradient
  cache_share reduction_wave;       ///< the partial sums that one worker leaves to be added
  cache_share transposed_patch;     ///< a depthwise patch that is filled by transposing
  cache_share patch_group;          ///< small depthwise planes that are packed together
};

/// Names a file in prices/. Only convolution includes those, so a new fit rebuilds nothing else.
enum class price_table { sse, avx2, avx512 };

struct choice_margins {
  /// Winograd is chosen if its estimate is under this share of the best direct one. Estimates do
  /// not see the data, and on a network's own data the guard would use up a narrow lead.
  double winograd_lead;
  /// Under this many cycles, another engine's estimate takes about as long as it could save.
  double worth_an_estimate;
  /// Under this many cycles, the search for Winograd's tile takes longer than a tile could save.
  double worth_a_search;
  /// A plan keeps Winograd's transformed weights, which are up to eight times the plain ones, and
  /// takes its larger blocks, only if the direct sum has this many scalar multiplies. A lighter
  /// pass has little time to save, and in a network of such passes the weights are most of the
  /// memory.
  double worth_more_memory;
};

struct cpu_tuning {
  register_file registers;
  tile_sizes tiles;
  cache_sizes caches;
  l2_shares shares;
  price_table prices;
  choice_margins margins;
};

}  // namespace gradkern::detail
