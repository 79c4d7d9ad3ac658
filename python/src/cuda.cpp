// Runs kernels on the caller's device and stream, with scratch memory from the caller's library.
#include <algorithm>
#include <string>
#include <vector>

#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>

#include "device.hpp"
#include "gradkern/compiled/run.cuh"
#include "gradkern/ops/spd/messages.hpp"

namespace gradkern::python {
namespace {

void check(const char* operation, cudaError_t code) {
  if (code == cudaSuccess) return;
  cudaGetLastError();  // or the next launch would report it again
  throw cuda_error(detail::message(operation, ": ", cudaGetErrorString(code)), code);
}

/// Makes a device current for as long as it lives.
class device_scope {
 public:
  device_scope(const char* operation, int device) : device_(device) {
    check(operation, cudaGetDevice(&before_));
    check(operation, cudaSetDevice(device));
  }
  device_scope(const device_scope&) = delete;
  device_scope& operator=(const device_scope&) = delete;
  ~device_scope() {
    if (before_ != device_) cudaSetDevice(before_);
  }

 private:
  int device_;
  int before_ = 0;
};

cudaStream_t stream_of(const placement& where) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): Python holds the stream as a number
  return reinterpret_cast<cudaStream_t>(where.stream);
}

bool is_capturing(const char* operation, cudaStream_t stream) {
  cudaStreamCaptureStatus state{};
  check(operation, cudaStreamIsCapturing(stream, &state));
  return state != cudaStreamCaptureStatusNone;
}

/// Waits for the stream, and throws what the CPU would have thrown.
void throw_first_failure(const char* operation, const view<spd_status>& status,
                         cudaStream_t stream) {
  std::vector<spd_status> causes(static_cast<std::size_t>(status.size()));
  check(operation, cudaMemcpyAsync(causes.data(), status.data(), causes.size() * sizeof(spd_status),
                                   cudaMemcpyDeviceToHost, stream));
  check(operation, cudaStreamSynchronize(stream));
  if (std::ranges::find(causes, spd_status::invalid_weights) != causes.end()) {
    detail::refuse(operation, "each of the weights must be finite and 0 or more");
  }
  const auto bad = std::ranges::find_if(causes, [](spd_status s) { return s != spd_status::ok; });
  if (bad == causes.end()) return;
  const index_t index = bad - causes.begin();
  throw numeric_error(
      detail::message(operation, ": a matrix", detail::spd::place_in(status.sizes(), index),
                      detail::spd::cause_and_remedy(*bad)),
      index, *bad);
}

/// `after` runs once the kernel is enqueued, and still without the GIL.
void enqueue(call& c, kernel body, bool tf32, detail::callback<void()> after) {
  const placement where = c.place();
  c.given("threads");  // accepted, so that one call serves both devices
  const device_scope scope(c.operation(), where.device);
  const auto lend = [&](std::size_t bytes) { return c.scratch(bytes); };
  const detail::scratch_source source(lend);
  const cuda on{stream_of(where), detail::workspace_access::on_demand(source), tf32};
  c.run([&] {
    body(on);
    after();
    if (where.wait) check(c.operation(), cudaStreamSynchronize(on.stream));
  });
}

/// Why the kernels do not load on `device`, or nothing if they do.
std::string probe(int device) {
  try {
    const device_scope scope("cudaSetDevice", device);
    check("loading the kernels", detail::probe_cuda_kernels());
    return {};
  } catch (const cuda_error& error) {
    return cudaGetErrorString(error.code());
  }
}

}  // namespace

void launch(call& c, kernel body, bool tf32) {
  enqueue(c, body, tf32, [] {});
}

void launch_checked(call& c, const shape& batch, optional_view<spd_status>& status, kernel body) {
  const placement where = c.place();
  const device_scope scope(c.operation(), where.device);
  // A graph that is being captured cannot be waited for. Its bad matrices give NaN alone.
  if (status || batch.count() == 0 || is_capturing(c.operation(), stream_of(where))) {
    return launch(c, body);
  }
  void* memory = c.scratch(static_cast<std::size_t>(batch.count()) * sizeof(spd_status));
  const view<spd_status> own(static_cast<spd_status*>(memory), batch);
  status = own;
  enqueue(c, body, false, [&] { throw_first_failure(c.operation(), own, stream_of(where)); });
}

bool is_current(int device) {
  int current = 0;
  check("cudaGetDevice", cudaGetDevice(&current));
  return current == device;
}

void* allocate(std::size_t bytes, int device) {
  const device_scope scope("cudaMalloc", device);
  void* memory = nullptr;
  check("cudaMalloc", cudaMalloc(&memory, bytes));
  return memory;
}

void deallocate(void* memory) noexcept {
  cudaFree(memory);
}

void advise_new(void* /*memory*/, std::size_t /*bytes*/) {}

void add_own_functions(nanobind::module_& module) {
  module.def("probe", probe, nanobind::arg("device"));
}

}  // namespace gradkern::python
