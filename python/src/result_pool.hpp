// Keeps the memory of PyTorch's large results on the CPU, for later results of the same size.
//
// The C library gives a large block back to the system when it is freed. Each layer's result would
// then be fresh pages, and faulting and clearing those can take a third of a network's time.
//
// The pool holds a reference to the storages of recent results. Once it holds the only one, that
// storage is *idle*, and may exchange its memory with a new one. So every result has an ordinary
// storage of its own. This takes two private names of PyTorch, and without them nothing is kept.
#pragma once

#include <cstddef>

#include <nanobind/nanobind.h>

namespace gradkern::python::result_pool {

/// The C library seldom gives back a smaller block.
inline constexpr std::size_t least_bytes = std::size_t{1} << 20;

/// Takes a new dense tensor of so many `bytes`. Returns true if it gave it an idle one's memory.
bool recycle(nanobind::handle tensor, std::size_t bytes);

/// Lets go of every storage, and tells how many bytes the idle ones held.
std::size_t release();

}  // namespace gradkern::python::result_pool
