// Finds oneDNN's fastest way through a row: in any layout, and from and to each of ours.
#pragma once

#include <array>
#include <string>
#include <unordered_map>
#include <vector>

#include <oneapi/dnnl/dnnl.hpp>

#include "support/operand.hpp"

namespace bench::onednn {

using dnnl::memory;

const dnnl::engine& engine();

memory::dims dims_of(const gk::shape& values);
memory::desc describe(const gk::view<float>& plain);

/// Activations in the layout of oneDNN's choice, and then channels-last, in blocks of 16 and of 8
/// channels, and channels-first.
std::vector<memory::desc> activation_layouts(const gk::shape& sizes);

/// An operand, with a copy in each layout that a primitive has asked for.
class tensor {
 public:
  using describer = std::function<memory::desc(const gk::view<float>&)>;

  explicit tensor(const operand& values, const describer& descriptor = describe);

  const operand& values() const { return *values_; }
  /// The operand's own memory.
  memory plain(gk::layout order) const { return plain_[order == gk::channels_first ? 0 : 1]; }
  memory in(const memory::desc& wanted);

 private:
  const operand* values_;
  std::array<memory, 2> plain_;
  std::vector<memory> copies_;
};

/// An argument that has to be reordered when the caller holds it in another layout.
struct port {
  const tensor* home;
  memory inside;
};

/// Primitives on tensors in the layouts that they want. The last output is the one checked.
struct route {
  std::string method;
  task run;
  std::vector<port> inputs;
  std::vector<port> outputs;
};

task call(const dnnl::primitive& primitive, const std::unordered_map<int, memory>& arguments);

task reorder(const memory& from, const memory& to);

task in_turn(const std::vector<task>& steps);

/// Its plain reference loops take seconds, and are worth a try only where it has nothing else.
bool is_reference(const dnnl::primitive_desc& primitive);

/// Runs a route, and returns a copy of its last output.
operand output_of(const route& way);

/// Tries every route, and enters the fastest as contenders: alone, and between reorders for each
/// layout. A close second enters alone too, unless `quick`.
void enter_fastest(const std::vector<route>& routes, const operand& expected, bool quick,
                   std::vector<contender>& contenders);

}  // namespace bench::onednn
