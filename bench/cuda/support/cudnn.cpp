#include "cuda/support/cudnn.hpp"

#include <iostream>
#include <map>

#include "support/report.hpp"

namespace bench::gpu {
namespace {

/// One replay rules a method out, unless it comes near the `best` so far. Capture loads the
/// method's kernels, so even the first replay is a fair time.
double trial_ms(const task& run, double best) {
  // Some methods launch kernels for every group and tile, and their graphs take seconds to build.
  constexpr double least_launch_ms = 0.0005;
  const task replay = captured(run, 100 + best / least_launch_ms);
  const double once = ms_of(replay);
  if (once > 1.3 * best + 0.03 || once > 2) return once;
  const int calls = std::clamp(static_cast<int>(0.5 / once), 1, 10);
  replay();
  return std::min(once, ms_of(repeated(replay, calls)) / calls);
}

}  // namespace

void ok(cudnnStatus_t status) {
  if (status != CUDNN_STATUS_SUCCESS) throw std::runtime_error(cudnnGetErrorString(status));
}

cudnnHandle_t cudnn() {
  thread_local auto* const only = [] {
    cudnnHandle_t made = nullptr;
    ok(cudnnCreate(&made));
    ok(cudnnSetStream(made, stream()));
    return made;
  }();
  return only;
}

cudnnDataType_t cudnn_type(dtype type) {
  if (type == dtype::bf16) return CUDNN_DATA_BFLOAT16;
  return type == dtype::f32 ? CUDNN_DATA_FLOAT : CUDNN_DATA_DOUBLE;
}

std::shared_ptr<cudnnTensorStruct> describe(const array& tensor) {
  auto made = make_descriptor(cudnnCreateTensorDescriptor, cudnnDestroyTensorDescriptor);
  const std::vector<int> sizes = padded(tensor.sizes, 4, 1);
  const auto format = tensor.order == gk::channels_last ? CUDNN_TENSOR_NHWC : CUDNN_TENSOR_NCHW;
  ok(cudnnSetTensorNdDescriptorEx(made.get(), format, cudnn_type(tensor.type),
                                  static_cast<int>(sizes.size()), sizes.data()));
  return made;
}

void enter_fastest(const std::vector<method>& methods, gk::layout order, const check& error,
                   double tolerance, const options& given, std::vector<contender>& contenders) {
  const auto log = [&](const method& tried, const std::string& outcome) {
    if (given.verbose) std::cerr << "  " << tried.name << ": " << outcome << '\n';
  };
  std::multimap<double, const method*> ranking;
  for (const method& next : methods) {
    try {
      const double ms = trial_ms(next.run, ranking.empty() ? INFINITY : ranking.begin()->first);
      ranking.emplace(ms, &next);
      log(next, text_of(ms) + " ms");
    } catch (const std::runtime_error& refusal) {
      log(next, refusal.what());
    }
  }
  for (const auto& [ms, next] : ranking) {
    const double found = error(next->run);
    log(*next, gk::detail::message("relative error ", found));
    if (found <= tolerance)
      return contenders.push_back({side::peer, order, next->name, next->run, error});
  }
}

}  // namespace bench::gpu
