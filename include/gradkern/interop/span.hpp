// Views of a std::span, checked against its length.
#pragma once

#include <cstddef>
#include <span>

#include "gradkern/core/view.hpp"

namespace gradkern {

/// A view with one axis.
template <class T, std::size_t Extent>
view<T> as_view(std::span<T, Extent> elements) {
  return {elements.data(), {elements.size()}};
}

/// A dense view of all the elements.
template <class T, std::size_t Extent>
view<T> as_view(std::span<T, Extent> elements, const shape& sizes, layout order = channels_first) {
  const view<T> result(elements.data(), sizes, order);
  if (result.size() != std::ssize(elements)) {
    detail::refuse("as_view", "the span has ", elements.size(), " elements, but the shape ", sizes,
                   " needs ", result.size());
  }
  return result;
}

/// A strided view whose lowest element is the span's first, and whose highest lies inside it.
template <class T, std::size_t Extent>
view<T> as_view(std::span<T, Extent> elements, const shape& sizes, const shape& strides) {
  const view<T> unplaced(elements.data(), sizes, strides);
  if (unplaced.empty()) return unplaced;
  index_t origin = 0;
  index_t needed = 1;
  for (int axis = 0; axis < sizes.rank(); ++axis) {
    const index_t reach = (sizes[axis] - 1) * strides[axis];
    if (reach < 0) origin -= reach;
    needed += reach < 0 ? -reach : reach;
  }
  if (needed > std::ssize(elements)) {
    detail::refuse("as_view", "the span has ", elements.size(), " elements, but the shape ", sizes,
                   " with strides ", strides, " needs ", needed);
  }
  return {elements.data() + origin, sizes, strides};
}

}  // namespace gradkern
