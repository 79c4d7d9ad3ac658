// A dense tensor that owns its memory.
#pragma once

#include <algorithm>
#include <cstddef>
#include <type_traits>
#include <utility>

#include "gradkern/core/aligned_buffer.hpp"
#include "gradkern/core/copy.hpp"  // every header that gives tensors gives `copy` too
#include "gradkern/core/view.hpp"

namespace gradkern {

/// A view of its own zeroed, 64-byte aligned memory. Copies are deep. `begin()` and `end()` walk
/// the elements in the order in which they lie in memory.
template <class T>
class tensor : public view<T> {
  static_assert(std::is_trivially_copyable_v<T> && !std::is_const_v<T>);

 public:
  explicit tensor(const shape& sizes, layout order = channels_first)
      : tensor(view<T>(nullptr, sizes, order), allocate) {
    std::fill(begin(), end(), T{});
  }

  tensor(const tensor& other) : tensor(other, allocate) {
    std::copy(other.begin(), other.end(), begin());
  }
  tensor(tensor&& other) noexcept : view<T>(nullptr, {0}) { swap(other); }
  tensor& operator=(tensor other) noexcept {
    swap(other);
    return *this;
  }
  ~tensor() = default;

  T* begin() { return this->data(); }
  T* end() { return begin() + this->size(); }
  const T* begin() const { return this->data(); }
  const T* end() const { return begin() + this->size(); }

 private:
  enum allocate_tag { allocate };

  tensor(const view<T>& like, allocate_tag /*tag*/)
      : view<T>(like), memory_(detail::allocate_aligned<T>(static_cast<std::size_t>(like.size()))) {
    view<T>::operator=(view<T>(memory_.get(), like.sizes(), like.strides()));
  }

  void swap(tensor& other) noexcept {
    std::swap<view<T>>(*this, other);
    memory_.swap(other.memory_);
  }

  detail::aligned_buffer<T> memory_;
};

}  // namespace gradkern
