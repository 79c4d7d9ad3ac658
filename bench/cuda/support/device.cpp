#include "cuda/support/device.hpp"

#include <cstdint>

namespace bench::gpu {
namespace {

cudaMemPool_t make_pool() {
  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location.type = cudaMemLocationTypeDevice;
  cudaMemPool_t pool = nullptr;
  ok(cudaMemPoolCreate(&pool, &properties));
  std::uint64_t keep_all = UINT64_MAX;
  ok(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &keep_all));
  return pool;
}

cudaEvent_t make_event() {
  cudaEvent_t event = nullptr;
  ok(cudaEventCreate(&event));
  return event;
}

}  // namespace

void ok(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // so that the next call is not blamed too
  throw std::runtime_error(cudaGetErrorString(status));
}

cudaStream_t stream() {
  static auto* const only = [] {
    cudaStream_t made = nullptr;
    ok(cudaStreamCreateWithFlags(&made, cudaStreamNonBlocking));
    return made;
  }();
  return only;
}

std::shared_ptr<void> allocate(std::size_t bytes) {
  static auto* const pool = make_pool();
  void* data = nullptr;
  if (bytes > 0) ok(cudaMallocFromPoolAsync(&data, bytes, pool, stream()));
  return {data, [](void* memory) { cudaFreeAsync(memory, stream()); }};
}

void download(void* to, const void* from, std::size_t bytes) {
  ok(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToHost, stream()));
  ok(cudaStreamSynchronize(stream()));
}

double ms_of(const task& run) {
  static auto* const start = make_event();
  static auto* const stop = make_event();
  ok(cudaEventRecord(start, stream()));
  run();
  ok(cudaEventRecord(stop, stream()));
  ok(cudaEventSynchronize(stop));
  float ms = 0;
  ok(cudaEventElapsedTime(&ms, start, stop));
  return ms;
}

task captured(const task& run, double most_launches) {
  cudaGraph_t graph = nullptr;
  ok(cudaStreamBeginCapture(stream(), cudaStreamCaptureModeRelaxed));
  try {
    run();
  } catch (...) {
    if (cudaStreamEndCapture(stream(), &graph) == cudaSuccess) cudaGraphDestroy(graph);
    cudaGetLastError();
    throw;
  }
  ok(cudaStreamEndCapture(stream(), &graph));
  const std::shared_ptr<CUgraph_st> recorded(graph, cudaGraphDestroy);
  std::size_t launches = 0;
  ok(cudaGraphGetNodes(graph, nullptr, &launches));
  if (static_cast<double>(launches) > most_launches) {
    throw std::runtime_error("it makes " + std::to_string(launches) + " launches");
  }
  cudaGraphExec_t ready = nullptr;
  ok(cudaGraphInstantiateWithFlags(&ready, graph, 0));
  const std::shared_ptr<CUgraphExec_st> owner(ready, cudaGraphExecDestroy);
  ok(cudaGraphUpload(ready, stream()));
  return [owner] { ok(cudaGraphLaunch(owner.get(), stream())); };
}

}  // namespace bench::gpu
