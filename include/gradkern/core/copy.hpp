// Copies between host views, in any strides and across dtypes.
//
// The axes are sorted by the target's strides and merged where both views allow, so a dense copy is
// one run. If the source is densest along another axis, as in a change of layout, those two axes go
// in square blocks, so that both sides use each cache line whole while it is in L1.
#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <cstdlib>
#include <limits>
#include <type_traits>
#include <utility>

#include "gradkern/core/call.hpp"
#include "gradkern/core/callback.hpp"
#include "gradkern/core/view.hpp"

namespace gradkern {
namespace detail::copying {

/// The dtypes, known without dtype.hpp, which a program built with -ffast-math cannot include.
template <class T>
concept real = std::numeric_limits<T>::is_specialized && !std::numeric_limits<T>::is_integer;

template <class From, class To>
concept can_copy = !std::is_const_v<To> && (std::same_as<From, To> || (real<From> && real<To>));

/// One loop of a copy, with its stride in each view.
struct loop {
  index_t size = 1;
  index_t from = 0;
  index_t to = 0;
};

/// Innermost first. The loops that a copy does not need have size 1.
using loop_nest = std::array<loop, max_rank>;

inline loop_nest merged_loops(const shape& sizes, const shape& from, const shape& to) {
  loop_nest sorted{};
  std::size_t count = 0;
  for (int axis = 0; axis < sizes.rank(); ++axis) {
    if (sizes[axis] == 1) continue;
    std::size_t at = count++;
    for (; at > 0 && std::abs(sorted[at - 1].to) > std::abs(to[axis]); --at) {
      sorted[at] = sorted[at - 1];
    }
    sorted[at] = {sizes[axis], from[axis], to[axis]};
  }
  loop_nest merged{sorted[0]};
  for (std::size_t i = 1, last = 0; i < count; ++i) {
    loop& inner = merged[last];
    if (sorted[i].from == inner.from * inner.size && sorted[i].to == inner.to * inner.size) {
      inner.size *= sorted[i].size;
    } else {
      merged[++last] = sorted[i];
    }
  }
  return merged;
}

/// Takes the offsets of a block in the source and the target, and its inner and outer loop.
using block_visitor = callback<void(index_t, index_t, loop, loop)>;

/// Covers a nest of loops, none of them empty, with blocks of two axes.
inline void for_each_block(loop_nest loops, block_visitor visit) {
  bool transposes = false;
  for (std::size_t i = 1; i < loops.size(); ++i) {
    if (loops[i].from != 0 && std::abs(loops[i].from) < std::abs(loops[transposes ? 1 : 0].from)) {
      std::swap(loops[1], loops[i]);
      transposes = true;
    }
  }
  constexpr index_t side = 32;
  // An axis of a few channels makes a poor inner loop, and leaves room for more of the other.
  if (transposes && loops[0].size < side / 4) std::swap(loops[0], loops[1]);
  const loop inner = loops[0];
  const loop outer = loops[1];
  const index_t height = transposes ? std::min(side, outer.size) : outer.size;
  const index_t width = transposes ? side * side / height : inner.size;

  std::array<index_t, max_rank> position{};
  index_t from = 0;
  index_t to = 0;
  for (std::size_t axis = 0; axis < loops.size();) {
    for (index_t j = 0; j < outer.size; j += height) {
      for (index_t i = 0; i < inner.size; i += width) {
        visit(from + i * inner.from + j * outer.from, to + i * inner.to + j * outer.to,
              {std::min(width, inner.size - i), inner.from, inner.to},
              {std::min(height, outer.size - j), outer.from, outer.to});
      }
    }
    // The remaining loops advance as the digits of a counter do.
    for (axis = 2; axis < loops.size(); ++axis) {
      const index_t steps = position[axis] + 1 < loops[axis].size ? 1 : -position[axis];
      position[axis] += steps;
      from += steps * loops[axis].from;
      to += steps * loops[axis].to;
      if (steps == 1) break;
    }
  }
}

/// A 16-bit type widens to float exactly, so every conversion rounds at most once.
template <class To, class From>
To converted(const From& value) {
  if constexpr (std::same_as<From, To>) {
    return value;
  } else if constexpr (std::is_class_v<From>) {
    return static_cast<To>(static_cast<float>(value));
  } else {
    return static_cast<To>(value);
  }
}

template <class From, class To>
void copy_run(const From* from, To* to, loop run) {
  if (run.from != 1 || run.to != 1) {
    for (index_t i = 0; i < run.size; ++i) to[i * run.to] = converted<To>(from[i * run.from]);
  } else if constexpr (std::same_as<From, To>) {
    std::copy_n(from, run.size, to);
  } else {
    // At -O2, g++ vectorises only a loop whose count it knows.
    constexpr index_t chunk = 16;
    index_t i = 0;
    for (; i + chunk <= run.size; i += chunk) {
      for (index_t k = 0; k < chunk; ++k) to[i + k] = converted<To>(from[i + k]);
    }
    for (; i < run.size; ++i) to[i] = converted<To>(from[i]);
  }
}

}  // namespace detail::copying

// Argument-dependent lookup passes over a using-directive, so a program's own `copy` of two views
// is never displaced by this one.
namespace found_by_name {

/// Sets each element of `to` to the one at the same indices in `from`. The views have one shape and
/// any strides, and lie apart in host memory. Their elements are of one type, or of two dtypes:
/// then each is rounded once, to nearest even.
template <class From, class To>
requires detail::copying::can_copy<std::remove_const_t<From>, To>
void copy(const view<From>& from, const view<To>& to) {
  using detail::copying::loop;
  detail::expect_shape("copy", "to", to.sizes(), from.sizes(), ", like from");
  detail::check_operands("copy", {}, {{"from", from}}, {{"to", to}}, detail::in_place::refused);
  if (to.empty()) return;
  const auto copy_block = [&](index_t source, index_t target, loop inner, loop outer) {
    for (index_t j = 0; j < outer.size; ++j) {
      detail::copying::copy_run(from.data() + (source + j * outer.from),
                                to.data() + (target + j * outer.to), inner);
    }
  };
  detail::copying::for_each_block(
      detail::copying::merged_loops(to.sizes(), from.strides(), to.strides()), copy_block);
}

}  // namespace found_by_name
using namespace found_by_name;  // NOLINT(google-build-using-namespace)

}  // namespace gradkern
