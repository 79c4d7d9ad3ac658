// Max pooling beside oneDNN.
#include "pool/layer.hpp"
#include "support/rows.hpp"
#include "support/suite.hpp"

namespace bench {
namespace {

/// The bytes that the arguments of a pass hold. Training counts no record of the maxima, since
/// that could be as small as a few bits a window.
contest work_of(const pool_job& job) {
  const index_t in = job.x.bytes();
  const index_t out = job.y.bytes();
  if (job.which == pool_pass::forward) return {.read_bytes = in, .written_bytes = out};
  if (job.which == pool_pass::dx_from_x) return {.read_bytes = in + out, .written_bytes = in};
  if (job.which == pool_pass::training) return {.read_bytes = in + out, .written_bytes = in + out};
  return {.read_bytes = 3 * out, .written_bytes = in};
}

void stage(const pool_layer& geometry, pool_pass which, const options& given,
           const referee& judge) {
  const pool_job job{
      geometry, which, {geometry.x, 1}, {geometry.y, 2}, operand(geometry.y), operand(geometry.x)};
  const operand expected = reference_result(job);
  const auto hold = [&](const std::vector<contender>& peers) {
    contest held = work_of(job);
    held.contenders = peers;
    held.tolerance = 1e-6;
    enter_ours(job, expected, given, held.contenders);
    judge(held);
  };
#ifdef GRADKERN_HAS_ONEDNN
  with_onednn(job, expected, given.quick, hold);
#else
  hold({});
#endif
}

bool run(const options& given) {
  constexpr std::array passes{std::pair{pool_pass::forward, "forward"},
                              std::pair{pool_pass::dx_from_x, "dx_from_x"},
                              std::pair{pool_pass::dx_from_indices, "dx_from_indices"},
                              std::pair{pool_pass::training, "training"}};
  suite all(given);
  for (const row& r : read_rows(given.rows)) {
    const pool_layer geometry(r);
    for (const auto& named : passes) {
      all.add(r.text("name"), named.second, geometry.kind(),
              [=](const referee& judge) { stage(geometry, named.first, given, judge); });
    }
  }
  return all.run("Max pooling, f32", layout_columns("oneDNN"));
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) {
  return bench::run_program(argc, argv, "pool", bench::run);
}
