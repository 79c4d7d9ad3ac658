// The CPU's entry points for the norms and the activations.
//
//     sheet.hpp, totals.hpp                    walks over two-dimensional sheets, and their sums
//     tiles.hpp                                from tensors in any layout and dtype to sheets
//     kernels.hpp, by_channels.hpp, blocks.hpp instance, group and batch norm, and activations
//     position_kernels.hpp, by_positions.hpp   layer and RMS norm
#pragma once

#include <algorithm>
#include <initializer_list>

#include "gradkern/cpu/norm/by_channels.hpp"
#include "gradkern/cpu/norm/by_positions.hpp"

namespace gradkern::detail::norms {

template <class T>
void update_running(const forward_problem<T>& p, const moments_table<double>& measured) {
  for (index_t c = 0; c < p.grid.channels.size; ++c) {
    const moments next =
        updated({value_at(p.running.mean, c), value_at(p.running.variance, c)}, measured, c,
                p.grid.samples.size, p.grid.positions(), p.running.momentum);
    set_value(p.running.mean, c, next.mean);
    set_value(p.running.variance, c, next.variance);
  }
}

/// The shares of dshift and dscale that samples or chunks find, and their sum in order.
template <class T>
class parameter_shares {
 public:
  parameter_shares(index_t count, index_t channels, scratch_layout& layout)
      : count_(count), channels_(channels), both_(layout.reserve<double>(count * channels, 2)) {}

  line_totals zeroed(scratch memory) const {
    std::fill_n(memory(both_, 0), count_ * channels_, 0.0);
    std::fill_n(memory(both_, 1), count_ * channels_, 0.0);
    return {memory(both_, 0), memory(both_, 1)};
  }

  void add_up(const backward_problem<T>& p, scratch memory) const {
    const auto add = [&](double* shares, const channel_values<T>& gradient) {
      if (!gradient.present()) return;
      for (index_t i = 1; i < count_; ++i) {
        for (index_t c = 0; c < channels_; ++c) shares[c] += shares[i * channels_ + c];
      }
      for (index_t c = 0; c < channels_; ++c) set_value(gradient, c, shares[c]);
    };
    add(memory(both_, 0), p.dshift);
    add(memory(both_, 1), p.dscale);
  }

 private:
  index_t count_, channels_;
  slot<double> both_;
};

/// Whether to write a problem's outputs past the caches, which saves reading each line first. That
/// pays once a thread's share outgrows them, unless the line was just read as an input.
template <class T, class Problem>
bool is_worth_streaming(const cpu& on, const Problem& p, const T* dy,
                        std::initializer_list<const T*> outputs) {
  constexpr index_t cached = arch_traits<native_arch>::l3_bytes / 2 / sizeof(T);
  const auto is_input = [&](const T* out) {
    return out != nullptr && (out == p.in.x || out == p.in.residual || out == dy);
  };
  return can_stream<typename simd<T, native_arch>::batch> &&
         p.grid.cells() / thread_count(p.operation, on) > cached &&
         std::none_of(outputs.begin(), outputs.end(), is_input);
}

template <class T>
void run(const cpu& on, const forward_problem<T>& p) {
  scratch_layout layout;
  if (p.grid.cells() == 0) {
    return with_scratch(p.operation, on, layout, [&](scratch) { zero_empty_sets(p); });
  }
  const bool streams = is_worth_streaming<T>(on, p, nullptr, {p.y});
  if (p.in.sets == sets_of::positions) {
    const by_positions<T, native_arch> pass(p.operation, on, p.grid, p.in, p.activation, streams,
                                            layout);
    return with_scratch(p.operation, on, layout, [&](scratch memory) { pass.run(p, memory); });
  }
  const block_schedule<T, native_arch> schedule(p.operation, on, p.grid, p.in.group, streams,
                                                layout);
  const index_t channels = p.grid.channels.size;
  const auto table =
      layout.reserve<double>(p.running.wanted ? 2 * p.grid.samples.size * channels : 0);
  with_scratch(p.operation, on, layout, [&](scratch memory) {
    const bool borrows = p.running.wanted && p.measured.data == nullptr;
    const auto measured =
        borrows ? moments_table<double>{memory(table), 2 * channels, 2} : p.measured;
    schedule.run(forward_by_channels<T, native_arch>(p, schedule.tiles(), measured), memory);
    if (p.running.wanted) update_running(p, measured);
  });
}

template <class T>
void run(const cpu& on, const backward_problem<T>& p) {
  const index_t channels = p.grid.channels.size;
  scratch_layout layout;
  if (p.grid.cells() == 0) {
    return with_scratch(p.operation, on, layout, [&](scratch) {
      for (index_t c = 0; c < channels; ++c) {
        set_value(p.dscale, c, 0);
        set_value(p.dshift, c, 0);
      }
    });
  }
  const bool streams = is_worth_streaming<T>(on, p, p.dy, {p.dx, p.dresidual});
  if (p.in.sets == sets_of::positions) {
    const by_positions<T, native_arch> pass(p.operation, on, p.grid, p.in, p.activation, streams,
                                            layout);
    const parameter_shares<T> shares(p.wants_parameters ? pass.chunks() : 0, channels, layout);
    return with_scratch(p.operation, on, layout, [&](scratch memory) {
      pass.run(p, shares.zeroed(memory), memory);
      shares.add_up(p, memory);
    });
  }
  const block_schedule<T, native_arch> schedule(p.operation, on, p.grid, p.in.group, streams,
                                                layout);
  const parameter_shares<T> shares(p.wants_parameters ? p.grid.samples.size : 0, channels, layout);
  with_scratch(p.operation, on, layout, [&](scratch memory) {
    schedule.run(backward_by_channels<T, native_arch>(p, schedule.tiles(), shares.zeroed(memory)),
                 memory);
    shares.add_up(p, memory);
  });
}

}  // namespace gradkern::detail::norms
