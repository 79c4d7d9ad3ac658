// Softmax beside a copy and beside cuDNN.
#include "cuda/softmax/job.hpp"
#include "cuda/support/cudnn.hpp"
#include "cuda/support/suite.hpp"

namespace bench::gpu {
namespace {

task cudnn_task(const softmax_job& job, bool backward,
                cudnnSoftmaxMode_t mode = CUDNN_SOFTMAX_MODE_CHANNEL) {
  return [=, all = describe(job.x)] {
    ok(backward ? cudnnSoftmaxBackward(cudnn(), CUDNN_SOFTMAX_ACCURATE, mode, &one, all.get(),
                                       job.y.data(), all.get(), job.dy.data(), &zero, all.get(),
                                       job.dx.data())
                : cudnnSoftmaxForward(cudnn(), CUDNN_SOFTMAX_ACCURATE, mode, &one, all.get(),
                                      job.x.data(), &zero, all.get(), job.y.data()));
  };
}

contest stage(const gk::shape& sizes, bool backward, const options& given) {
  const softmax_job job{backward,
                        random(sizes, dtype::f32, 1, gk::channels_first, 4),
                        {sizes, dtype::f32},
                        random(sizes, dtype::f32, 2),
                        {sizes, dtype::f32}};
  cudnn_task(job, false)();
  if (backward) cudnn_task(job, true)();
  const check error = writes(job.output(), converted(job.output(), dtype::f32, gk::channels_first));

  // The tolerance leaves room for the peer, which sums the longest row in f32.
  contest held{.tolerance = 1e-4, .bytes = (backward ? 3 : 2) * job.x.bytes()};
  enter_ours(job, error, held.contenders);
  if (given.ours_only) return held;
  std::vector<method> methods{{"channel", cudnn_task(job, backward)}};
  if (sizes.rank() == 2) {
    methods.push_back({"instance", cudnn_task(job, backward, CUDNN_SOFTMAX_MODE_INSTANCE)});
  }
  enter_fastest(methods, gk::channels_first, error, held.tolerance, given, held.contenders);
  return held;
}

}  // namespace

void run_softmax(suite& all) {
  for (const row& r : all.rows("softmax", "outer")) {
    gk::shape sizes{r.number("outer"), r.number("axis")};
    if (r.number("inner") > 1) sizes.push_back(r.number("inner"));
    // A row that no multiprocessor can hold has to be read twice.
    const char* kind = sizes[1] > 1'000'000 ? "huge" : "ordinary";
    for (const bool backward : {false, true}) {
      all.hold(r, backward ? "backward" : "forward", kind,
               [&] { return stage(sizes, backward, all.given); });
    }
  }
  const auto large_backward = [](const std::string& kind) {
    return [=](const result& r) {
      return r.kind == kind && r.pass == "backward" && bytes_of(r) > 100e6;
    };
  };
  all.print("Softmax, f32", against_copy(plain_columns("cuDNN")),
            {{"softmax backward, over 100 MB, share of copy", large_backward("ordinary"),
              share_of_copy, 0, 0.8},
             {"softmax backward, huge rows, share of copy", large_backward("huge"), share_of_copy,
              0, 0.5}});
}

}  // namespace bench::gpu
