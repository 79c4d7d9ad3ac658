// A row of conv.csv, and the sides that compute it.
#pragma once

#include <any>
#include <string>
#include <vector>

#include "support/layers.hpp"
#include "support/operand.hpp"
#include "support/options.hpp"

namespace bench {

/// The tensors of a layer. In a backward pass, `y` and the one that is written hold gradients.
struct conv_job {
  layer geometry;
  pass which;
  operand x, w, y;

  const operand& output() const {
    if (which == pass::forward) return y;
    return which == pass::dx ? x : w;
  }
};

/// The bytes that one side needs for a planned forward pass.
struct footprint {
  std::size_t weights;
  std::size_t scratch;
  std::any plan;  ///< keeps all that was made for it
};

footprint our_footprint(const conv_job& job, const options& given);
footprint onednn_footprint(const conv_job& job);

/// The bytes that the program has allocated and not freed.
std::size_t heap_bytes();

/// Prints each side's memory for all the rows together.
void print_memory(const options& given);

operand reference_result(const conv_job& job);

void enter_ours(const conv_job& job, const operand& expected, const options& given,
                std::vector<contender>& contenders);

/// Calls `next` with oneDNN's result and contenders, which live until it returns.
void with_onednn(const conv_job& job, bool quick,
                 const std::function<void(const operand&, std::vector<contender>)>& next);

}  // namespace bench
