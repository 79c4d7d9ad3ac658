// Three ways to full f32 accuracy: gradkern's split TF32, plain FMAs, and Winograd.
#include <map>

#include <cublas_v2.h>

#include "cuda/conv/cudnn.hpp"
#include "cuda/study/rivals.hpp"
#include "cuda/support/suite.hpp"

namespace bench::gpu {
namespace {

/// What the study reports of a row besides times.
struct findings {
  std::map<std::string, double> errors;
  double winograd_bytes = 0;
};

void multiplied(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS) throw std::runtime_error(cublasGetStatusString(status));
}

cublasHandle_t cublas() {
  constexpr std::size_t bytes = 32 << 20;
  static const std::shared_ptr<void> workspace = allocate(bytes);
  static auto* const only = [] {
    cublasHandle_t made = nullptr;
    multiplied(cublasCreate(&made));
    multiplied(cublasSetStream(made, stream()));
    multiplied(cublasSetWorkspace(made, workspace.get(), bytes));
    return made;
  }();
  return only;
}

contest stage(const layer& geometry, findings& found) {
  const conv_job job({geometry, pass::forward, dtype::f32, gk::channels_last});
  const check error = writes(job.y, cudnn_result(job, dtype::f64));
  contest held{.tolerance = 1e-5, .bytes = job.bytes(), .operations = geometry.operations()};
  enter_ours(job, error, held.contenders);
  const rival transformed = winograd(job);
  held.contenders.push_back({side::peer, job.order, "FMA", plain_fma(job), error});
  held.contenders.push_back({side::peer, job.order, "Winograd", transformed.run, error});
  found.winograd_bytes = static_cast<double>(transformed.scratch_bytes);
  for (const contender& next : held.contenders) found.errors[next.method] = error(next.run);
  return held;
}

}  // namespace

void multiply_transposed(const array& a, const array& b, const array& c) {
  const auto size = [](const array& of, int axis) { return static_cast<int>(of.sizes[axis]); };
  const auto matrix = [](const array& of) { return of.sizes[1] * of.sizes[2]; };
  // cuBLAS is column-major, so it is asked for cᵀ = b aᵀ.
  multiplied(cublasSgemmStridedBatched(
      cublas(), CUBLAS_OP_T, CUBLAS_OP_N, size(b, 1), size(a, 1), size(a, 2), &one,
      b.as<float>().data(), size(b, 2), matrix(b), a.as<float>().data(), size(a, 2), matrix(a),
      &zero, c.as<float>().data(), size(c, 2), matrix(c), size(c, 0)));
}

void run_study(suite& all) {
  std::map<std::string, findings> by_row;
  for (const row& r : all.rows("conv")) {
    const layer geometry(r);
    if (!suits_rivals(geometry)) continue;
    all.hold(r, "forward", "", [&] { return stage(geometry, by_row[r.text("name")]); });
  }
  std::vector<column> columns{{"FMA floor", [](const result& r) { return r.floor_ms; }}};
  for (const std::string way : {"gradkern", "FMA", "Winograd"}) {
    columns.push_back({way, [=](const result& r) { return ms_of_method(r, way); }});
    columns.push_back({"error / 1e-6", [&by_row, way](const result& r) {
                         return by_row[r.row].errors[way] * 1e6;
                       }});
  }
  columns.push_back({"Winograd's scratch, MB",
                     [&](const result& r) { return by_row[r.row].winograd_bytes / 1e6; }});
  all.print("Ways to full f32 accuracy, forward, channels-last", columns);
}

}  // namespace bench::gpu
