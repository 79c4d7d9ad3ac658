// Test data: random values, awkward layouts, and comparisons.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <numeric>
#include <random>
#include <span>
#include <utility>
#include <vector>

#include "gradkern/core/dtype.hpp"
#include "gradkern/core/tensor.hpp"
#include "support/guarded.hpp"

namespace gk = gradkern;

namespace test {

using gk::index_t;
using generator = std::mt19937_64;

inline constexpr double nan = std::numeric_limits<double>::quiet_NaN();
inline constexpr double inf = std::numeric_limits<double>::infinity();

/// A whole number from `low` to `high`.
inline index_t pick(generator& random, index_t low, index_t high) {
  return std::uniform_int_distribution<index_t>(low, high)(random);
}

/// Calls `visit(element)` in row-major order.
template <class T, class Visit>
void for_each_element(const gk::view<T>& v, Visit visit) {
  if (v.empty()) return;
  const int last = v.rank() - 1;
  const index_t row = last >= 0 ? v.size(last) : 1;
  const index_t step = row > 1 ? v.stride(last) : 0;
  const index_t* sizes = v.sizes().data();
  const index_t* strides = v.strides().data();
  index_t position[gk::max_rank]{};
  for (T* start = v.data();;) {
    for (index_t i = 0; i < row; ++i) visit(start[i * step]);
    // The other axes advance as the digits of a counter do.
    int axis = last - 1;
    for (; axis >= 0 && ++position[axis] == sizes[axis]; --axis) {
      start -= (std::exchange(position[axis], 0) - 1) * strides[axis];
    }
    if (axis < 0) return;
    start += strides[axis];
  }
}

/// A row-major f64 copy.
template <class T>
gk::tensor<double> values_of(const gk::view<T>& v) {
  gk::tensor<double> values(v.sizes());
  double* next = values.data();
  for_each_element(v, [&](T element) { *next++ = static_cast<double>(element); });
  return values;
}

/// The nearest values that `T` holds.
template <class T>
gk::tensor<double> rounded(const gk::view<const double>& exact) {
  gk::tensor<double> values = values_of(exact);
  for (double& value : values) value = static_cast<double>(static_cast<T>(value));
  return values;
}

inline gk::tensor<double> filled(const gk::shape& sizes, double value) {
  gk::tensor<double> values(sizes);
  std::fill(values.begin(), values.end(), value);
  return values;
}

/// Standard normal values that f32 holds exactly.
inline gk::tensor<double> random_normal(const gk::shape& sizes, generator& random) {
  gk::tensor<double> values(sizes);
  std::normal_distribution<float> normal;
  for (double& value : values) value = normal(random);
  return values;
}

/// Whole numbers from `-limit` to `limit`, on which sums of products are exact.
inline gk::tensor<double> random_integers(const gk::shape& sizes, generator& random,
                                          index_t limit = 3) {
  gk::tensor<double> values(sizes);
  for (double& value : values) value = static_cast<double>(pick(random, -limit, limit));
  return values;
}

enum class arrangement {
  channels_first,
  channels_last,
  scattered,  ///< axes in random order, some reversed, with gaps
};
inline constexpr std::array arrangements{arrangement::channels_first, arrangement::channels_last,
                                         arrangement::scattered};

/// Values of type `T` laid out in a buffer whose every other element is poison: NaN, which spoils
/// a result that reads it, and which `surroundings_intact` finds again. On one side the values
/// touch a page where any access faults, and on the other they have a margin.
template <class T>
class placed : public gk::view<T> {
 public:
  placed(const gk::tensor<double>& values, const gk::shape& strides)
      : gk::view<T>(nullptr, values.sizes(), strides) {
    index_t first = 0;
    index_t reach = 0;
    for (int axis = 0; axis < values.rank(); ++axis) {
      const index_t extent = strides[axis] * std::max<index_t>(values.size(axis) - 1, 0);
      first -= std::min<index_t>(extent, 0);
      reach += std::abs(extent);
    }
    const edge flush = any_edge();
    // Whole vectors against a page are aligned, so a quarter of all tensors stand back from it.
    const bool stands_back = flush == edge::start && toss();
    const auto count = static_cast<std::size_t>(reach + 1 + (stands_back ? 2 : 1) * margin);
    if (flush == edge::end || stands_back) first += margin;
    memory_ = make_guarded<T>(count, flush);
    buffer_ = {memory_.get(), count};
    std::fill(buffer_.begin(), buffer_.end(), poison());
    gk::view<T>::operator=(gk::view<T>(buffer_.data() + first, values.sizes(), strides));
    const double* next = values.data();
    for_each_element(*this, [&](T& element) { element = static_cast<T>(*next++); });
  }

  explicit placed(const gk::tensor<double>& values, arrangement how = arrangement::channels_first)
      : placed(values, strides_for(values.sizes(), how)) {}

  placed(const placed&) = delete;
  placed& operator=(const placed&) = delete;
  ~placed() = default;

  bool surroundings_intact() const {
    std::vector<T> copy(buffer_.begin(), buffer_.end());
    const gk::view<T> inside(copy.data() + (this->data() - buffer_.data()), this->sizes(),
                             this->strides());
    const T expected = poison();
    for_each_element(inside, [&](T& element) { element = expected; });
    // Every element equals the next, and so the first.
    return std::bit_cast<bytes>(copy[0]) == std::bit_cast<bytes>(expected) &&
           std::memcmp(copy.data(), copy.data() + 1, (copy.size() - 1) * sizeof(T)) == 0;
  }

 private:
  using bytes = std::array<unsigned char, sizeof(T)>;
  static constexpr index_t margin = 33;  // odd, so that what follows is not aligned

  static T poison() {
    if constexpr (std::is_integral_v<T>) {
      return std::numeric_limits<T>::min();
    } else {
      return static_cast<T>(-std::nan("1"));
    }
  }

  static gk::shape strides_for(const gk::shape& sizes, arrangement how) {
    if (how != arrangement::scattered) {
      const bool last = how == arrangement::channels_last;
      return gk::view<T>(nullptr, sizes, last ? gk::channels_last : gk::channels_first).strides();
    }
    generator random(static_cast<unsigned>(sizes.count()));
    std::vector<int> order(sizes.size());
    std::iota(order.begin(), order.end(), 0);
    std::shuffle(order.begin(), order.end(), random);
    gk::shape strides = sizes;
    index_t stride = pick(random, 1, 2);
    for (const int axis : order) {
      strides[axis] = pick(random, 0, 3) == 0 ? -stride : stride;
      stride = stride * std::max<index_t>(sizes[axis], 1) + pick(random, 0, 1);
    }
    return strides;
  }

  guarded<T> memory_;
  std::span<T> buffer_;
};

/// The relative L2 error over the finite values of `expected`. It is infinite where the shapes
/// differ, or the non-finite values are not the same ones in the same places. 0 means equal.
template <class T, class U>
double relative_error(const gk::view<T>& actual, const gk::view<U>& expected) {
  if (actual.sizes() != expected.sizes()) return inf;
  const gk::tensor<double> got = values_of(actual);
  const gk::tensor<double> want = values_of(expected);
  long double error = 0;
  long double norm = 0;
  for (index_t i = 0, count = got.size(); i < count; ++i) {
    const long double a = got.data()[i];
    const long double b = want.data()[i];
    if (std::isfinite(a) && std::isfinite(b)) {
      error += (a - b) * (a - b);
      norm += b * b;
    } else if (a != b && !(std::isnan(a) && std::isnan(b))) {
      return inf;
    }
  }
  return error == 0 ? 0 : static_cast<double>(std::sqrt(error / norm));
}

/// The least `relative_error` that the accumulators can have had, if each was rounded once to give
/// the `stored` values of `T`. So a 16-bit result is held to the tolerance of f32, which a second
/// rounding or a truncation would miss by far.
template <class T>
double accumulator_error(const gk::view<const double>& stored,
                         const gk::view<const double>& expected) {
  if constexpr (!std::is_same_v<T, gk::accumulator_t<T>>) {
    if (stored.sizes() != expected.sizes()) return inf;
    gk::tensor<double> nearest = values_of(stored);
    double* next = nearest.data();
    for_each_element(expected, [&](double want) {
      double& got = *next++;
      const T have(got);
      if (T(want) == have) {
        got = want;
      } else if (std::isfinite(got) && std::isfinite(want)) {
        const int step = (want < got) == std::signbit(got) ? 1 : -1;
        const auto neighbour = T::from_bits(static_cast<std::uint16_t>(have.bits() + step));
        if (got != 0 || step > 0) got = std::midpoint(got, static_cast<double>(neighbour));
      }
    });
    return relative_error(nearest, expected);
  }
  return relative_error(stored, expected);
}

template <class T, class U>
bool same_bits(const gk::view<T>& a, const gk::view<U>& b) {
  const gk::tensor<double> left = values_of(a);
  const gk::tensor<double> right = values_of(b);
  const auto bytes = static_cast<std::size_t>(left.size()) * sizeof(double);
  return a.sizes() == b.sizes() && std::memcmp(left.data(), right.data(), bytes) == 0;
}

template <class T, class U>
double dot(const gk::view<T>& a, const gk::view<U>& b) {
  const gk::tensor<double> left = values_of(a);
  const gk::tensor<double> right = values_of(b);
  return std::inner_product(left.begin(), left.end(), right.begin(), 0.0);
}

}  // namespace test
