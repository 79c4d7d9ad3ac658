// Views of Eigen's matrices, arrays and tensors.
#pragma once

#include <Eigen/Core>
#include <concepts>
#include <type_traits>

#include "gradkern/core/view.hpp"

namespace gradkern {
namespace detail::eigen {

/// A matrix or an array that lies in memory, unlike a sum or a product.
template <class E>
concept matrix = requires(const E& e) {
  e.rowStride();
  e.data();
};

/// Known by its members, so that a user of matrices does not compile the Tensor module. A
/// `TensorRef` is none, as it may stand for an expression.
template <class E>
concept tensor = requires(const E& e) {
  e.dimensions();
  e.data();
  E::Layout;
  requires E::NumIndices <= max_rank;
  requires !requires {
    typename E::PointerArgType;
  };
};

template <class E>
concept in_memory = matrix<std::remove_reference_t<E>> || tensor<std::remove_reference_t<E>>;

// Whether the elements may end with the object. These are overloads, so that they hold for a class
// that derives from Eigen's.
std::false_type owns(const void*);
template <class Plain>
std::true_type owns(const Eigen::PlainObjectBase<Plain>*);
/// This kind of `Ref` holds a copy of what it cannot point to.
template <class Plain, int Options, class Stride>
std::true_type owns(const Eigen::Ref<const Plain, Options, Stride>*);

template <class E>
concept tensor_map = requires {
  typename E::StoragePointerType;
};

/// `E` is as a forwarding reference deduces it.
template <class E>
concept temporary_owner =
    !std::is_reference_v<E> &&
    (decltype(eigen::owns(std::declval<E*>()))::value || (tensor<E> && !tensor_map<E>));

template <matrix E>
auto view_of(E& given) {
  if constexpr (E::IsVectorAtCompileTime) {
    return view(given.data(), {given.size()}, shape{given.innerStride()});
  } else {
    return view(given.data(), {given.rows(), given.cols()},
                shape{given.rowStride(), given.colStride()});
  }
}

template <tensor E>
auto view_of(E& given) {
  constexpr bool row_major = static_cast<int>(E::Layout) == static_cast<int>(Eigen::RowMajor);
  constexpr int rank = E::NumIndices;
  shape outermost_first;
  shape axes;
  if constexpr (rank > 0) {
    for (int i = 0; i < rank; ++i) {
      const int axis = row_major ? i : rank - 1 - i;
      outermost_first.push_back(given.dimensions()[static_cast<unsigned>(axis)]);
      axes.push_back(axis);
    }
  }
  return view(given.data(), outermost_first).permute(axes);
}

}  // namespace detail::eigen

/// A view whose indices name the same elements as Eigen's, and which is const where `data()` is.
/// A vector type gives one axis, any other matrix or array two, and a tensor its own.
template <detail::eigen::in_memory E>
auto as_view(E&& given) {
  return detail::eigen::view_of(given);
}

/// The view would outlive the elements. Keep the matrix or the tensor in a variable.
template <detail::eigen::in_memory E>
requires detail::eigen::temporary_owner<E>
void as_view(E&& given) = delete;

}  // namespace gradkern
