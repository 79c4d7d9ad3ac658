// Views of an mdspan. It is known by its interface, so any implementation serves, under C++20 too.
#pragma once

#include <array>
#include <concepts>
#include <tuple>

#include "gradkern/core/view.hpp"

namespace gradkern {
namespace detail {

template <class Mapping>
concept has_strides = requires(const Mapping& mapping) {
  mapping.stride(0);
};

/// An mdspan whose elements are plain objects behind a pointer, and whose layout can have strides.
template <class M>
concept plain_mdspan = requires(const M& m) {
  { m.data_handle() } -> std::convertible_to<typename M::element_type*>;
  requires std::same_as<typename M::reference, typename M::element_type&>;
  requires(M::rank() <= max_rank);
  requires(M::rank() == 0 || has_strides<typename M::mapping_type>);
};

}  // namespace detail

/// A view with the mdspan's extents, strides and element type.
template <detail::plain_mdspan M>
view<typename M::element_type> as_view(const M& given) {
  if (!given.is_strided()) {
    detail::refuse("as_view", "the mdspan's layout has no strides, but a view needs them");
  }
  shape sizes;
  shape strides;
  if constexpr (M::rank() > 0) {
    for (typename M::rank_type axis = 0; axis < M::rank(); ++axis) {
      sizes.push_back(static_cast<index_t>(given.extent(axis)));
      strides.push_back(static_cast<index_t>(given.stride(axis)));
    }
  }
  const view<typename M::element_type> unplaced(given.data_handle(), sizes, strides);
  if (unplaced.empty() || unplaced.data() == nullptr) return unplaced;
  // A layout of the caller's own need not put the first element at offset 0.
  const auto origin = std::apply(given.mapping(), std::array<typename M::index_type, M::rank()>{});
  return {unplaced.data() + origin, sizes, strides};
}

}  // namespace gradkern
