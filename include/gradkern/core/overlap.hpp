// Whether strided tensors share memory.
//
// Comparing address ranges would refuse valid calls, such as one between two channel slices of a
// channels-last buffer. So this solves the exact question: a linear equation in bounded integers.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <numeric>

#include "gradkern/core/shape.hpp"

namespace gradkern::detail {

/// The bytes that a view covers.
struct footprint {
  const void* data = nullptr;
  index_t element_size = 1;
  shape sizes;
  shape strides;
};

/// `unknown`: the strides are so tangled that the search gave up.
enum class overlap { no, yes, unknown };

/// The numbers `sum(step * count)`, with each count between 0 and its bound. Whether one of them
/// lies in a range is a bounded knapsack problem, so the search for it has a budget. It branches on
/// the largest step, and prunes by the reach and the gcd of the smaller ones.
class reachable_sums {
 public:
  [[gnu::noinline]] void add(index_t step, index_t bound) {
    if (step == 0 || bound == 0) return;
    std::size_t at = size_++;
    for (; at > 0 && terms_[at - 1].step > step; --at) terms_[at] = terms_[at - 1];
    terms_[at] = {step, bound};
  }

  /// Whether some sum lies in [low, high].
  overlap hits(index_t low, index_t high) {
    merge();
    if (search(size_, low, high)) return overlap::yes;
    return budget_ > 0 ? overlap::no : overlap::unknown;
  }

 private:
  struct term {
    index_t step = 0;
    index_t bound = 0;
    index_t reach = 0;    // the largest sum of this term and the smaller ones
    index_t divisor = 0;  // the gcd of their steps
  };

  // A term that continues a smaller one without a gap joins it, so dense axes cost no search.
  void merge() {
    std::size_t kept = 0;
    for (std::size_t i = 0; i < size_; ++i) {
      const term next = terms_[i];
      term* last = kept > 0 ? &terms_[kept - 1] : nullptr;
      if (last && next.step % last->step == 0 && next.step / last->step <= last->bound + 1) {
        last->bound += next.step / last->step * next.bound;
        last->reach += next.step * next.bound;
      } else {
        terms_[kept++] = {next.step, next.bound, next.step * next.bound + (last ? last->reach : 0),
                          std::gcd(next.step, last ? last->divisor : 0)};
      }
    }
    size_ = kept;
  }

  [[gnu::noinline]] bool search(std::size_t terms, index_t low, index_t high) {
    if (terms == 0) return low <= 0 && 0 <= high;
    const term& top = terms_[terms - 1];
    if (ceil_div(low, top.divisor) > floor_div(high, top.divisor)) return false;
    const index_t rest = top.reach - top.step * top.bound;
    const index_t last = std::min(top.bound, floor_div(high, top.step));
    for (index_t n = std::max<index_t>(0, ceil_div(low - rest, top.step)); n <= last; ++n) {
      if (--budget_ <= 0) return false;
      if (search(terms - 1, low - n * top.step, high - n * top.step)) return true;
    }
    return false;
  }

  std::array<term, 2 * std::size_t{max_rank}> terms_{};  // by rising step
  std::size_t size_ = 0;
  index_t budget_ = index_t{1} << 22;
};

/// Whether some byte lies in both.
inline overlap overlap_between(const footprint& a, const footprint& b) {
  if (a.sizes.count() == 0 || b.sizes.count() == 0) return overlap::no;
  // Walk up from a's lowest element and down from b's highest: do the two walks meet?
  auto gap = static_cast<index_t>(reinterpret_cast<std::uintptr_t>(b.data) -
                                  reinterpret_cast<std::uintptr_t>(a.data));
  reachable_sums sums;
  index_t reach = 0;
  const auto walk = [&](const footprint& f, index_t direction) {
    for (int axis = 0; axis < f.sizes.rank(); ++axis) {
      const index_t bound = f.sizes[axis] - 1;
      if (bound == 0) continue;
      const index_t step = f.strides[axis] * f.element_size * direction;
      if (step < 0) gap -= step * bound;
      reach += std::abs(step) * bound;
      sums.add(std::abs(step), bound);
    }
  };
  walk(a, 1);
  walk(b, -1);
  const index_t low = gap - (a.element_size - 1);
  const index_t high = gap + (b.element_size - 1);
  return high < 0 || low > reach ? overlap::no : sums.hits(low, high);
}

/// Whether two indices name one element.
inline overlap overlap_within(const footprint& f) {
  if (f.sizes.count() == 0) return overlap::no;
  // Take the axis of largest stride on which the two differ. Steps along it must be undone by
  // steps, in either direction, along the axes of smaller stride.
  const auto step = [&](int axis) { return f.sizes[axis] > 1 ? std::abs(f.strides[axis]) : 0; };
  for (int top = 0; top < f.sizes.rank(); ++top) {
    if (f.sizes[top] == 1) continue;
    const auto below = [&](int axis) { return axis != top && step(axis) <= step(top); };
    index_t reach = 0;
    for (int axis = 0; axis < f.sizes.rank(); ++axis) {
      if (below(axis)) reach += step(axis) * (f.sizes[axis] - 1);
    }
    if (reach < step(top)) continue;
    reachable_sums sums;
    sums.add(step(top), f.sizes[top] - 2);
    for (int axis = 0; axis < f.sizes.rank(); ++axis) {
      if (below(axis)) sums.add(step(axis), 2 * (f.sizes[axis] - 1));
    }
    const overlap found = sums.hits(reach - step(top), reach - step(top));
    if (found != overlap::no) return found;
  }
  return overlap::no;
}

/// Whether every index names the same element in both.
inline bool same_elements(const footprint& a, const footprint& b) {
  if (a.data != b.data || a.element_size != b.element_size || a.sizes != b.sizes) return false;
  for (int axis = 0; axis < a.sizes.rank(); ++axis) {
    if (a.sizes[axis] > 1 && a.strides[axis] != b.strides[axis]) return false;
  }
  return true;
}

}  // namespace gradkern::detail
