// Average pooling and resampling on the CPU: chooses an engine.
//
//   problem                                     engine
//   global pooling, or other long windows       long_windows.hpp
//   global pooling's gradient, channels-first   fill_planes, below
//   any other                                   short_windows.hpp
//
// Gradients gather as the forward passes do, so one task writes each cell, once.
#pragma once

#include <algorithm>

#include "gradkern/cpu/resample/long_windows.hpp"
#include "gradkern/cpu/resample/short_windows.hpp"

namespace gradkern::detail {
namespace resampling {

/// The gradient of flattened global pooling: each plane of dx is one contiguous run of one value.
template <class Arch, class T>
void fill_planes(const cpu& on, const resample_problem<T>& p) {
  using ops = simd<T, Arch>;
  const volume<T>& dx = p.target;
  const auto weight = static_cast<accumulator_t<T>>(p.maps[2].weight(0, 0));
  const index_t block = even_piece(dx.sizes[1], grain / dx.sizes[4]);
  const index_t blocks = ceil_div(dx.sizes[1], block);
  const index_t runs = ceil_div(dx.sizes[4], grain);
  const team threads(p.operation, on, dx.size() / grain);
  with_scratch(p.operation, on, {}, [&](const scratch& /*memory*/) {
    threads.for_each(dx.sizes[0] * blocks * runs, [&](index_t task, int /*worker*/) {
      const index_t n = task / runs / blocks;
      const interval channels = piece(task / runs % blocks, block, dx.sizes[1]);
      const interval cells = piece(task % runs, grain, dx.sizes[4]);
      for (index_t c = channels.begin; c < channels.end; ++c) {
        const typename ops::batch value(weight * widen(p.source(n, c, 0, 0, 0)));
        T* plane = &dx(n, c, 0, 0, 0);
        index_t i = cells.begin;
        for (; i + ops::lanes <= cells.end; i += ops::lanes) ops::store(plane + i, value);
        if (i < cells.end) ops::store(plane + i, value, cells.end - i);
      }
    });
  });
}

template <class Arch, class T>
void choose_and_run(const cpu& on, const resample_problem<T>& given) {
  thread_count(given.operation, on);  // which checks it, even for an empty call
  if (given.target.size() == 0) return;
  const resample_problem<T> p = simplified(given);
  const resample_problem<T> flat = flattened(p);
  if (has_long_windows(p.maps)) return long_windows<Arch, T>::run(on, flat);
  if (is_global(p.maps) && flat.target.strides[4] == 1 &&
      flat.target.sizes[4] == p.target.positions()) {
    return fill_planes<Arch>(on, flat);
  }
  short_windows<Arch, T>::run(on, p);
}

}  // namespace resampling

template <class T>
void run(const cpu& on, const resample_problem<T>& p) {
  resampling::choose_and_run<native_arch>(on, p);
}

}  // namespace gradkern::detail
