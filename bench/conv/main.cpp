// Convolution beside oneDNN: forward, and the gradients of the input and of the weights.
#include "conv/layer.hpp"
#include "gradkern/core/window.hpp"
#include "support/rows.hpp"
#include "support/suite.hpp"

namespace bench {
namespace {

layer layer_of(const row& r) {
  const std::string& op = r.text("op");
  const bool transposed = op.starts_with("transposed");
  if (!transposed && !op.starts_with("conv") && !op.starts_with("depthwise")) {
    r.reject("op is \"" + op + "\", but must be like conv2d, depthwise2d or transposed2d");
  }
  const int rank = r.list("input").rank();
  layer geometry{transposed, r.number("groups"), r.list("stride", rank), r.list("padding", rank),
                 r.list("dilation", rank)};
  const index_t in = r.number("c_in");
  const index_t out = r.number("c_out");
  if (in % geometry.groups != 0 || out % geometry.groups != 0) {
    r.reject("groups must divide c_in and c_out");
  }
  geometry.x = joined(r.number("batch"), in, r.list("input"));
  geometry.w = transposed ? joined(in, out / geometry.groups, r.list("kernel", rank))
                          : joined(out, in / geometry.groups, r.list("kernel", rank));
  try {
    geometry.y = output_shape(geometry);
  } catch (const gk::invalid_argument& error) {
    r.reject(error.what());
  }
  return geometry;
}

/// Of the direct sum, counting only the taps that fall inside the input.
double operations_of(const layer& geometry) {
  const gk::shape& in = geometry.transposed ? geometry.y : geometry.x;
  const gk::shape& out = geometry.transposed ? geometry.x : geometry.y;
  double operations = 2 * static_cast<double>(in[0] * geometry.w[0] * geometry.w[1]);
  for (int axis = 2; axis < in.rank(); ++axis) {
    const gk::detail::window_axis window{geometry.w[axis], geometry.stride[axis - 2],
                                         geometry.dilation[axis - 2], geometry.padding[axis - 2]};
    index_t taps = 0;
    for (index_t o = 0; o < out[axis]; ++o) taps += window.taps_inside(o, in[axis]).size();
    operations *= static_cast<double>(taps);
  }
  return operations;
}

const char* kind_of(const layer& geometry) {
  if (geometry.groups > 1) return "grouped";
  return geometry.w.count() == geometry.w[0] * geometry.w[1] ? "pointwise" : "dense";
}

void stage(const layer& geometry, pass which, const options& given, const referee& judge) {
  const conv_job job{geometry, which, {geometry.x, 1}, {geometry.w, 2}, {geometry.y, 3}};
  const auto hold = [&](const operand& expected, std::vector<contender> contenders) {
    enter_ours(job, expected, given, contenders);
    const index_t written = job.output().bytes();
    // The tolerance leaves room for the peer, which sums a whole weight gradient in f32.
    judge({.contenders = contenders,
           .tolerance = 1e-4,
           .operations = operations_of(geometry),
           .read_bytes = job.x.bytes() + job.w.bytes() + job.y.bytes() - written,
           .written_bytes = written});
  };
#ifdef GRADKERN_HAS_ONEDNN
  with_onednn(job, given.quick, hold);
#else
  hold(reference_result(job), {});
#endif
}

bool run(const options& given) {
  constexpr std::array passes{std::pair{pass::forward, "forward"}, std::pair{pass::dx, "dx"},
                              std::pair{pass::dw, "dw"}};
  suite all(given);
  for (const row& r : read_rows(given.rows)) {
    const layer geometry = layer_of(r);
    for (const auto& named : passes) {
      all.add(r.text("name"), named.second, kind_of(geometry),
              [=](const referee& judge) { stage(geometry, named.first, given, judge); });
    }
  }
  std::vector<column> columns = layout_columns();
  columns.insert(columns.begin() + 1,
                 {"GFLOP/s", [](const result& r) { return r.operations / r.ours().ms / 1e6; }});
  return all.run("Convolution, f32", columns);
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) {
  return bench::run_program(argc, argv, "conv", bench::run);
}
