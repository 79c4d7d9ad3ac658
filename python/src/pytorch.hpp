// PyTorch, as far as it can be reached without linking to it: through its public Python names, and
// DLPack's table of C functions. So one build serves every release.
#pragma once

#include <cstdint>

#include "python_call.hpp"

namespace gradkern::python::pytorch {

/// False if this release has no table that we can read. The other functions need it to be true.
/// `pool` is as in `placement`.
bool attach(nb::handle torch, std::uintptr_t pool);

bool is_tensor(nb::handle object);
/// The sizes and strides are the tensor's own, and not copies.
dltensor describe(nb::handle tensor);
/// A new tensor on the device of `like`.
nb::object empty(nb::handle like, const shape& sizes, const shape& strides, element type);
/// The current threads, or the device's current stream.
placement place(int device);

/// Whether any of the tensors among `arguments` requires a gradient. `None` if one of them is not
/// *plain*: a dense tensor on the CPU or a GPU, whose memory holds its values.
nb::object needs_gradient(const nb::tuple& arguments);

/// Whether `object` is a tensor of no subclass, with fewer elements than its device's floor.
/// `floors` has the CPU's, and then a GPU's.
bool is_under(nb::handle object, const nb::tuple& floors);

/// Bytes that are equal for two calls only if their arguments differ at most in the elements and
/// addresses of plain tensors. `None` if an argument is not one of those with axes, a number, a
/// string, or a list or tuple of such.
nb::object signature(const nb::tuple& arguments, const nb::dict& keywords);

}  // namespace gradkern::python::pytorch
