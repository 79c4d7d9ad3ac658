// What the tensor-core engines share in choosing a tiling: the arithmetic of boxes, and the cache
// of answers.
#pragma once

#include <array>
#include <limits>
#include <map>
#include <mutex>
#include <type_traits>
#include <vector>

#include "gradkern/core/integer.hpp"

namespace gradkern::detail::gpu {

/// One value for each of batch, depth, height and width.
template <class T>
using ndhw = std::array<T, 4>;

/// How far the next target and the next tap move along one axis of the source.
struct axis_strides {
  index_t per_target = 1;
  index_t per_tap = 1;

  // NOLINTNEXTLINE(modernize-use-nullptr): the 0 is the compiler's own
  auto operator<=>(const axis_strides&) const = default;
};

inline int volume_of(const ndhw<int>& box) {
  return box[0] * box[1] * box[2] * box[3];
}

/// How many boxes, or runs, cover `extent`.
inline index_t cover(const ndhw<index_t>& extent, const ndhw<int>& box) {
  index_t count = 1;
  for (std::size_t i = 0; i < 4; ++i) count *= ceil_div(extent[i], box[i]);
  return count;
}

/// Calls `use(std::integral_constant<std::size_t, index>)`, for an `index` below `Count`.
template <std::size_t Count, class Use>
void with_constant(int index, const Use& use) {
  if constexpr (Count > 0) {
    if (index == Count - 1) return use(std::integral_constant<std::size_t, Count - 1>{});
    with_constant<Count - 1>(index, use);
  }
}

/// The candidate with the fewest `cycles`, which are infinite if there is none. A search takes
/// milliseconds, far longer than a launch, so each outline's answer is cached.
template <class Tiling, class Outline>
Tiling best_tiling(const Outline& outline) {
  constexpr std::size_t max_remembered = 4096;
  static std::mutex guard;
  static std::map<Outline, Tiling> known;
  const std::scoped_lock lock(guard);
  if (const auto found = known.find(outline); found != known.end()) return found->second;
  Tiling best{};
  best.cycles = std::numeric_limits<double>::infinity();
  Tiling::for_each(outline, [&](const Tiling& next) {
    if (next.cycles < best.cycles) best = next;
  });
  if (known.size() == max_remembered) known.clear();
  return known[outline] = best;
}

template <class Tiling, class Outline>
std::vector<Tiling> all_tilings(const Outline& outline) {
  std::vector<Tiling> all;
  Tiling::for_each(outline, [&](const Tiling& next) { all.push_back(next); });
  return all;
}

}  // namespace gradkern::detail::gpu
