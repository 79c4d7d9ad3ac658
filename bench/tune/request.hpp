// What the tuner asks about one pass of one layer, and the answer.
#pragma once

#include <vector>

#include "gradkern/cpu/tuning/work.hpp"
#include "support/layers.hpp"

namespace bench {

struct request {
  layer geometry;
  pass which;
  gk::layout order;
  gk::layout weight_order;
  bool planned;
  std::vector<std::size_t> timed;  ///< the numbers of the proposals to time
};

/// One of the choices that the library weighs.
struct proposal {
  gk::detail::engine_choice choice;
  gk::detail::work_counts work;
  double cycles = 0;
  double seconds = 0;  ///< 0 unless it was timed
};

struct answer {
  std::vector<proposal> proposals;
  double winograd_lead = 0;
  double choice_seconds = 0;  ///< of the choice itself; 0 unless something was timed
};

/// Each dtype is instantiated in a file of its own.
template <class T>
answer serve(const request& asked);

}  // namespace bench
