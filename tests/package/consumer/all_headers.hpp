#pragma once

#include <gradkern/gradkern.hpp>
#include <gradkern/interop/eigen.hpp>
#include <gradkern/interop/mdspan.hpp>
#include <gradkern/interop/span.hpp>

#if __has_include(<dlpack/dlpack.h>)
#include <gradkern/interop/dlpack.hpp>
#endif

void softmax_in_place(const gradkern::view<float>& row);
