// What differs between the CPU's extension and the GPU's: cpu.cpp or cuda.cpp defines these.
#pragma once

#include <cstddef>

#include <nanobind/nanobind.h>

#include "call.hpp"

#ifdef GRADKERN_PYTHON_CUDA
#include "gradkern/cuda/backend.cuh"
#else
#include "gradkern/cpu/backend.hpp"
#endif

namespace gradkern::python {

#ifdef GRADKERN_PYTHON_CUDA
using target = cuda;
inline constexpr bool on_gpu = true;
#else
using target = cpu;
inline constexpr bool on_gpu = false;
#endif

using kernel = detail::callback<void(const target&)>;

void launch(call& c, kernel body, bool tf32 = false);

/// For a `body` that reports on the matrices of `batch` to `status`. Where that is empty, a bad
/// matrix throws `numeric_error`.
void launch_checked(call& c, const shape& batch, optional_view<spd_status>& status, kernel body);

/// Whether this thread's new memory goes to `device`.
bool is_current(int device);

/// Memory for the results of a library that cannot be asked for any.
void* allocate(std::size_t bytes, int device);
void deallocate(void* memory) noexcept;
/// Readies a result's fresh memory, wherever that came from, for being written.
void advise_new(void* memory, std::size_t bytes);

/// Adds the functions that only this back end's extension has.
void add_own_functions(nanobind::module_& module);

}  // namespace gradkern::python
