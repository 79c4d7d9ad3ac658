// Finds and loads the modules that hold the kernels.
#pragma once

#include <string>

#include "gradkern/build_info.hpp"

namespace gradkern::detail::library {

/// The level of the CPU's kernels: the best that was built and can run here, or the one that the
/// environment's GRADKERN_ISA names. It throws `std::runtime_error` if there is no such level.
isa chosen_level();

/// The address of `symbol` in the module of this name, which then stays loaded. It throws
/// `std::runtime_error` if the module cannot be loaded.
void* find_in_module(const std::string& name, const char* symbol);

}  // namespace gradkern::detail::library
