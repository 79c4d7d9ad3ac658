// Small views whose offsets do not fit in 32 bits.
#pragma once

#include "support/guarded.hpp"
#include "support/tensors.hpp"

namespace test {

/// A copy of a dense view, whose first and last cells along `axis` lie over 2^32 elements apart.
template <class T>
class spread : public gk::view<T> {
 public:
  spread(const gk::view<T>& dense, int axis) : gk::view<T>(dense) {
    const index_t steps = dense.size(axis) - 1;
    gk::shape strides = dense.strides();
    strides[axis] = (index_t{1} << 32) / steps + 8;
    const auto count = static_cast<std::size_t>(strides[axis] * steps + dense.size());
    memory_ = make_guarded<T>(count, edge::start);
    gk::view<T>::operator=(gk::view<T>(memory_.get(), dense.sizes(), strides));
    for (index_t i = 0; i < dense.size(); ++i) this->flat(i) = dense.flat(i);
  }

 private:
  guarded<T> memory_;
};

}  // namespace test
