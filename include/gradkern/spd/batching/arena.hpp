// The layout of a call's scratch memory on the host.
#pragma once

#include <cstddef>
#include <new>

#include "gradkern/core/aligned_buffer.hpp"
#include "gradkern/spd/linalg/matrix.hpp"

namespace gradkern::detail::spd {

/// Cuts a call's scratch memory into arrays that start on cache lines. Without memory, it only
/// adds up their sizes.
class arena {
 public:
  explicit arena(std::byte* memory = nullptr) : memory_(memory) {}

  template <class T>
  T* take(index_t count, index_t each = 1) {
    constexpr index_t element = sizeof(T);
    if (!product_fits(count, each) || !product_fits(count * each, element)) throw std::bad_alloc();
    std::byte* start = memory_ != nullptr ? memory_ + bytes_ : nullptr;
    bytes_ += round_up(count * each * element, cache_line);
    return reinterpret_cast<T*>(start);
  }

  template <class Real>
  matrix_list<Real> matrices(index_t count, index_t rows, index_t cols) {
    return {take<Real>(count, rows * cols), rows, cols};
  }

  index_t bytes() const { return bytes_; }

 private:
  std::byte* memory_;
  index_t bytes_ = 0;
};

/// The bytes that a `T` takes from the arena that it is built on.
template <class T, class... Arguments>
index_t bytes_for(Arguments&&... arguments) {
  arena measure;
  [[maybe_unused]] const T dry(measure, arguments...);
  return measure.bytes();
}

}  // namespace gradkern::detail::spd
