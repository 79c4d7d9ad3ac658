// Runs kernels on OpenMP's threads, or on those of the caller's library.
#include <cstdint>
#include <functional>
#include <new>
#include <stdexcept>

#include "device.hpp"
#include "gradkern/cpu/scratch.hpp"

namespace gradkern::python {
namespace {

constexpr std::align_val_t cache_line{64};

using job = std::function<void(int)>;
using range_body = void(std::int64_t begin, std::int64_t end, void* context);
/// `torch_parallel_for`, of PyTorch's stable C interface. It returns 0 on success.
using parallel_for = std::int32_t(std::int64_t begin, std::int64_t end, std::int64_t grain,
                                  range_body* body, void* context);

void run_jobs(std::int64_t begin, std::int64_t end, void* context) {
  const job& body = **static_cast<const job**>(context);
  for (auto i = begin; i < end; ++i) body(static_cast<int>(i));
}

executor executor_on(std::uintptr_t pool) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): Python holds the address as a number
  return [spread = reinterpret_cast<parallel_for*>(pool)](int count, const job& body) {
    const job* context = &body;
    if (spread(0, count, 1, run_jobs, static_cast<void*>(&context)) != 0) {
      throw std::runtime_error("PyTorch's thread pool failed to run a kernel");
    }
  };
}

/// Each calling thread keeps its scratch memory, since fresh pages can cost more than a kernel. A
/// call that needs very much gets none, and allocates its own.
workspace kept_workspace(std::size_t bytes) {
  constexpr std::size_t most = std::size_t{128} << 20;
  thread_local detail::aligned_buffer<std::byte> memory;
  thread_local std::size_t size = 0;
  if (bytes > most) return {};
  if (bytes > size) {
    memory = detail::allocate_scratch<std::byte>(bytes);
    size = bytes;
  }
  return {memory.get(), size};
}

}  // namespace

void launch(call& c, kernel body, bool /*tf32*/) {
  const placement where = c.place();
  cpu on{.threads = c.has("threads") ? c.integer("threads") : 0};
  if (on.threads == 0) on.threads = where.threads;
  if (where.pool != 0) on.executor = executor_on(where.pool);
  c.run([&] {
    on.workspace = kept_workspace(workspace_size(on, body));
    body(on);
  });
}

void launch_checked(call& c, const shape& /*batch*/, optional_view<spd_status>& /*status*/,
                    kernel body) {
  launch(c, body);
}

void* allocate(std::size_t bytes, int /*device*/) {
  return operator new(bytes, cache_line);
}

void deallocate(void* memory) noexcept {
  operator delete(memory, cache_line);
}

}  // namespace gradkern::python
