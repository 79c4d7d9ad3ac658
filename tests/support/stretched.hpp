// Tensors too large for the reference, made of small ones that it can check.
//
// A small tensor is cut into thirds along one axis, and its middle third is repeated. Where the
// inputs' thirds are alike, a call on the stretched inputs gives the stretched output.
#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstring>
#include <memory>

#include "support/guarded.hpp"
#include "support/tensors.hpp"

namespace test {

/// Makes an axis `times` as long, in a dense tensor.
struct stretch {
  int axis = 0;
  index_t times = 1;
  gk::layout order = gk::channels_first;

  gk::view<double> third(const gk::view<double>& small, index_t which) const {
    const index_t length = small.size(axis) / 3;
    return small.slice(axis, which * length, (which + 1) * length);
  }

  /// With its first third copied over the others.
  gk::tensor<double> periodic(gk::tensor<double> small) const {
    for (const index_t which : {1, 2}) copy(third(small, 0), third(small, which));
    return small;
  }

  template <class T>
  static void copy(const gk::view<double>& from, const gk::view<T>& to) {
    const gk::tensor<double> in_order = values_of(from);
    const double* next = in_order.data();
    for_each_element(to, [&](T& element) { element = static_cast<T>(*next++); });
  }
};

/// Small pages would take longer to fault in than the calls take to run.
inline void prefer_huge_pages([[maybe_unused]] void* memory, [[maybe_unused]] std::size_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr std::size_t huge_page = 2 << 20;
  if (std::align(huge_page, huge_page, memory, bytes)) madvise(memory, bytes, MADV_HUGEPAGE);
#endif
}

template <class T>
class stretched : public gk::view<T> {
 public:
  stretched(const gk::view<double>& small, const stretch& how)
      : gk::view<T>(nullptr, small.sizes()), how_(how) {
    gk::shape sizes = small.sizes();
    sizes[how.axis] *= how.times;
    memory_ = make_guarded<T>(static_cast<std::size_t>(sizes.count()), edge::end);
    gk::view<T>::operator=(gk::view<T>(memory_.get(), sizes, how.order));
    prefer_huge_pages(memory_.get(), static_cast<std::size_t>(sizes.count()) * sizeof(T));
    for_each_third(
        small, [](T* third, const T* model, index_t count) { std::copy_n(model, count, third); });
  }

  /// The largest difference of any element from the stretched `expected`, relative to the largest
  /// magnitude there. A NaN makes it infinite.
  double error(const gk::view<double>& expected) const {
    double worst = 0;
    const T* last = nullptr;
    const T* last_model = nullptr;
    for_each_third(expected, [&](const T* third, const T* model, index_t count) {
      const auto bytes = static_cast<std::size_t>(count) * sizeof(T);
      if (model == last_model && std::memcmp(third, last, bytes) == 0) return;
      last = third;
      last_model = model;
      for (index_t i = 0; i < count; ++i) {
        const double gap = std::abs(static_cast<double>(third[i]) - static_cast<double>(model[i]));
        worst = std::isnan(gap) ? inf : std::max(worst, gap);
      }
    });
    double largest = 0;
    for_each_element(expected, [&](double value) { largest = std::max(largest, std::abs(value)); });
    return worst / largest;
  }

 private:
  /// Calls `visit(third, model, count)` for each run of elements that stands for one of `small`.
  template <class Visit>
  void for_each_third(const gk::view<double>& small, const Visit& visit) const {
    const gk::tensor<T> model(small.sizes(), how_.order);
    stretch::copy<T>(small, model);
    const index_t count = model.stride(how_.axis) * model.size(how_.axis) / 3;
    const index_t last = 3 * how_.times - 1;
    T* third = this->data();
    for (const T* first = model.begin(); first != model.end(); first += 3 * count) {
      for (index_t i = 0; i <= last; ++i, third += count) {
        visit(third, first + count * (i == last ? 2 : std::min<index_t>(i, 1)), count);
      }
    }
  }

  stretch how_;
  guarded<T> memory_;
};

}  // namespace test
