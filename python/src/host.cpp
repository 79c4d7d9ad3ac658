// The extension that is imported first. It runs on any processor, and tells which kernels do.
#include <cstddef>
#include <cstdint>

#ifdef _OPENMP
#include <omp.h>
#endif

#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>

#include "gradkern/build_info.hpp"
#include "gradkern/cpu/scratch.hpp"

NB_MODULE(_host, module) {
  module.attr("version") = gradkern::build_info().version;
  module.def("best_isa", [] { return to_string(gradkern::build_info().best_isa); });
  module.def("threads", [] { return gradkern::build_info().threads; });
  module.def("advise_huge_pages", [](std::uintptr_t start, std::size_t bytes) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): Python holds the address as a number
    gradkern::detail::advise_huge_pages(reinterpret_cast<void*>(start), bytes);
  });
  // A forked child would wait for ever on the threads of its parent's pool.
  module.def("release_threads", [] {
#ifdef _OPENMP
    omp_pause_resource_all(omp_pause_soft);
#endif
  });
}
