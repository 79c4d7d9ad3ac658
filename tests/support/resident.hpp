// For tests that call `gk::cuda` themselves: tensors that stay on the device, and graphs.
#pragma once

#include <cstddef>
#include <memory>

#include "gradkern/cuda/device.cuh"
#include "support/catch.hpp"
#include "support/mirror.hpp"
#include "support/tensors.hpp"

namespace test {

/// A row-major tensor in device memory.
template <class T>
class resident : public gk::view<T> {
 public:
  /// With every byte set to `byte`.
  explicit resident(const gk::shape& sizes, int byte = 0xff)
      : gk::view<T>(nullptr, sizes), memory_(device_bytes(bytes(this->size()))) {
    gk::view<T>::operator=(gk::view<T>(reinterpret_cast<T*>(memory_.get()), sizes));
    REQUIRE(cudaMemset(this->data(), byte, bytes(this->size())) == cudaSuccess);
  }

  /// Overwrites the elements from the `first`th on.
  void set(index_t first, const gk::tensor<double>& given) const {
    const placed<T> host(given);
    REQUIRE(cudaMemcpy(this->data() + first, host.data(), bytes(host.size()),
                       cudaMemcpyHostToDevice) == cudaSuccess);
  }

  /// The elements from the `first`th on, as a tensor of these sizes.
  gk::tensor<double> get(index_t first, const gk::shape& sizes) const {
    const gk::tensor<T> host(sizes);
    REQUIRE(cudaMemcpy(host.data(), this->data() + first, bytes(host.size()),
                       cudaMemcpyDeviceToHost) == cudaSuccess);
    return values_of(host);
  }
  gk::tensor<double> get() const { return get(0, this->sizes()); }

 private:
  static std::size_t bytes(index_t count) { return static_cast<std::size_t>(count) * sizeof(T); }

  std::shared_ptr<std::byte> memory_;
};

/// Whether this is a real GPU with so much free memory. If not, the test says that it is left out.
inline bool has_gigabytes(std::size_t wanted) {
  std::size_t free = 0;  // NOLINT(misc-const-correctness): only the emulator leaves it
#ifdef CUDART_VERSION
  std::size_t total = 0;
  REQUIRE(cudaMemGetInfo(&free, &total) == cudaSuccess);
#endif
  if (free >> 30 < wanted) WARN("Left out, for want of " << wanted << " GiB on a GPU");
  return free >> 30 >= wanted;
}

/// Captures `calls(on)` in a graph, which fails if they synchronise, and runs it twice. The
/// emulator has no graphs, and makes the calls once.
template <class Calls>
void run_as_graph(gk::workspace space, const Calls& calls) {
  gk::cuda on{.workspace = space};
#ifdef CUDART_VERSION
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t ready = nullptr;
  REQUIRE(cudaStreamCreate(&on.stream) == cudaSuccess);
  REQUIRE(cudaStreamBeginCapture(on.stream, cudaStreamCaptureModeGlobal) == cudaSuccess);
  calls(on);
  REQUIRE(cudaStreamEndCapture(on.stream, &graph) == cudaSuccess);
  REQUIRE(cudaGraphInstantiate(&ready, graph, 0) == cudaSuccess);
  for (int replay = 0; replay < 2; ++replay)
    CHECK(cudaGraphLaunch(ready, on.stream) == cudaSuccess);
  CHECK(cudaStreamSynchronize(on.stream) == cudaSuccess);
  cudaGraphExecDestroy(ready);
  cudaGraphDestroy(graph);
  cudaStreamDestroy(on.stream);
#else
  calls(on);
#endif
}

}  // namespace test
