// gradkern's side. This is the only file that a change to a kernel recompiles.
#include "support/ours.hpp"
#include "gradkern/pool.hpp"
#include "pool/layer.hpp"

namespace bench {
namespace {

/// The ways to do a job in one layout, by name.
std::vector<std::pair<std::string, call>> methods_for(const pool_job& job, gk::layout order) {
  const gk::pool_params params = job.geometry.params();
  const gk::view<float> x = job.x[order];
  const gk::view<float> y = job.y[order];
  const gk::view<float> dx = job.dx[order];
  const gk::view<float> dy = job.dy[order];
  const auto indices = std::make_shared<gk::tensor<std::int64_t>>(y.sizes(), order);

  const call forward = [=](const gk::cpu& on) { gk::max_pool(on, x, y, params); };
  const call record = [=](const gk::cpu& on) { gk::max_pool(on, x, y, *indices, params); };
  const call from_x = [=](const gk::cpu& on) { gk::max_pool_backward(on, dy, x, dx, params); };
  const call from_indices = [=](const gk::cpu& on) {
    gk::max_pool_backward(on, dy, *indices, dx, params);
  };
  const auto both = [](const call& first, const call& second) {
    return [=](const gk::cpu& on) {
      first(on);
      second(on);
    };
  };

  if (job.which == pool_pass::forward) return {{"no indices", forward}};
  if (job.which == pool_pass::dx_from_x) return {{"from x", from_x}};
  if (job.which == pool_pass::training) {
    return {{"from x", both(forward, from_x)}, {"from indices", both(record, from_indices)}};
  }
  record(gk::cpu{});
  return {{"from indices", from_indices}};
}

}  // namespace

operand reference_result(const pool_job& job) {
  operand expected(job.output().sizes());
  const gk::layout order = gk::channels_first;
  if (job.which == pool_pass::forward) {
    gk::max_pool(gk::reference{}, job.x[order], expected[order], job.geometry.params());
  } else {
    gk::max_pool_backward(gk::reference{}, job.dy[order], job.x[order], expected[order],
                          job.geometry.params());
  }
  expected.mirror();
  return expected;
}

void enter_ours(const pool_job& job, const operand& expected, const options& given,
                std::vector<contender>& contenders) {
  for (const gk::layout order : layouts) {
    const check error = writes(job.output()[order], expected[order]);
    for (const auto& [method, run] : methods_for(job, order)) {
      enter_calls({order, method, run, run, error}, given, contenders);
    }
  }
}

}  // namespace bench
