// The one stream that everything runs on, its memory, and its clock.
#pragma once

#include <cstddef>
#include <memory>
#include <stdexcept>
#include <string>

#include <cuda_runtime.h>

#include "support/contender.hpp"

namespace bench::gpu {

/// Throws unless `status` is success.
void ok(cudaError_t status);

cudaStream_t stream();

/// From a pool of the benchmark's own, so the one that gradkern draws on is as a user finds it.
std::shared_ptr<void> allocate(std::size_t bytes);

/// Copies to the host, and waits.
void download(void* to, const void* from, std::size_t bytes);

/// The device's time for what `run` enqueues, in milliseconds.
double ms_of(const task& run);

/// A task that replays what `run` enqueues, from a graph, so that the host's share is not timed.
/// Throws if that is more than `most_launches`.
task captured(const task& run, double most_launches = INFINITY);

inline task repeated(const task& run, int calls) {
  return [=] {
    for (int call = 0; call < calls; ++call) run();
  };
}

}  // namespace bench::gpu
