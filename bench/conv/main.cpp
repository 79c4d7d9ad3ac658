// Convolution beside oneDNN: forward, and the gradients of the input and of the weights.
#include "conv/layer.hpp"
#include "support/rows.hpp"
#include "support/suite.hpp"

namespace bench {
namespace {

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
           .operations = geometry.operations(),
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
  suite all(given);
  for (const row& r : read_rows(given.rows)) {
    const layer geometry(r);
    for (const auto& named : conv_passes) {
      all.add(r.text("name"), named.second, kind_of(geometry),
              [=](const referee& judge) { stage(geometry, named.first, given, judge); });
    }
  }
  std::vector<column> columns = layout_columns("oneDNN");
  columns.insert(columns.begin() + 1,
                 {"GFLOP/s", [](const result& r) { return r.operations / r.ours().ms / 1e6; }});
  return all.run("Convolution, f32", columns);
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) {
  return bench::run_program(argc, argv, "conv", bench::run);
}
