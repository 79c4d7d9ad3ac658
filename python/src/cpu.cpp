// Runs kernels on OpenMP's threads, or on those of the caller's library.
#include <algorithm>
#include <cstdint>
#include <functional>
#include <new>
#include <stdexcept>

#ifdef _OPENMP
#include <omp.h>
#endif

#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>

#include "device.hpp"
#include "gradkern/build_info.hpp"
#include "gradkern/cpu/scratch.hpp"
#include "result_pool.hpp"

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
void* kept_scratch(std::size_t bytes) {
  constexpr std::size_t most = std::size_t{128} << 20;
  thread_local detail::aligned_buffer<std::byte> memory;
  thread_local std::size_t size = 0;
  if (bytes > most) return nullptr;
  if (bytes > size) {
    memory = detail::allocate_scratch<std::byte>(bytes);
    size = bytes;
  }
  return memory.get();
}

/// Set in a forked child whose OpenMP runtime cannot start threads again.
bool threads_lost = false;

}  // namespace

void launch(call& c, kernel body, bool /*tf32*/) {
  const placement where = c.place();
  cpu on{.threads = c.has("threads") ? c.integer("threads") : 0};
  if (on.threads == 0) on.threads = where.threads;
  if (threads_lost) on.threads = std::min(on.threads == 0 ? 1 : on.threads, 1);
  if (where.pool != 0) on.executor = executor_on(where.pool);
  const auto lend = [](std::size_t bytes) { return kept_scratch(bytes); };
  const detail::scratch_source source(lend);
  on.workspace = detail::workspace_access::on_demand(source);
  c.run([&] { body(on); });
}

void launch_checked(call& c, const shape& /*batch*/, optional_view<spd_status>& /*status*/,
                    kernel body) {
  launch(c, body);
}

bool is_current(int /*device*/) {
  return true;
}

void* allocate(std::size_t bytes, int /*device*/) {
  return operator new(bytes, cache_line);
}

void deallocate(void* memory) noexcept {
  operator delete(memory, cache_line);
}

void advise_new(void* memory, std::size_t bytes) {
  detail::advise_huge_pages(memory, bytes);
}

void add_own_functions(nanobind::module_& module) {
  module.def("build_info", [] {
    const build_description info = build_info();
    return nanobind::make_tuple(info.version, to_string(info.compiled_isa),
                                to_string(info.best_isa), info.threads);
  });
  module.def("advise_huge_pages", [](std::uintptr_t start, std::size_t bytes) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): Python holds the address as a number
    advise_new(reinterpret_cast<void*>(start), bytes);
  });
  module.def("release_results", result_pool::release);
  // A forked child would wait for ever on the threads of its parent's pool.
  module.def("release_threads", [] {
#ifdef _OPENMP
    omp_pause_resource_all(omp_pause_soft);
#endif
  });
  module.def("give_up_threads", [] { threads_lost = true; });
}

}  // namespace gradkern::python
