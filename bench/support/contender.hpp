// One way to compute a row, and how to tell whether it is right.
#pragma once

#include <algorithm>
#include <chrono>
#include <cmath>
#include <functional>
#include <limits>
#include <string>

#include "gradkern/core/tensor.hpp"

namespace gk = gradkern;

namespace bench {

using gk::index_t;
using task = std::function<void()>;

enum class side {
  ours,
  one_shot,   ///< ours without a plan or a workspace
  peer,       ///< from and to tensors in the contender's layout
  peer_own,   ///< on tensors in whichever layout the peer likes best
  yardstick,  ///< a simpler job on the same buffers
};

/// Runs a task, and returns the relative L2 error of what it wrote.
using check = std::function<double(const task&)>;

struct contender {
  side team;
  gk::layout layout;
  std::string method;
  task run;
  check error;
};

/// Over two dense tensors in one layout. A NaN in either gives NaN.
template <class T>
double relative_error(const gk::view<T>& actual, const gk::view<T>& expected) {
  double error = 0;
  double norm = 0;
  const index_t count = actual.size();
#pragma omp simd reduction(+ : error, norm)
  for (index_t i = 0; i < count; ++i) {
    const double want = expected.data()[i];
    error += (actual.data()[i] - want) * (actual.data()[i] - want);
    norm += want * want;
  }
  return std::sqrt(error / norm);
}

/// Contenders share their outputs, so this first erases what the last one wrote.
template <class T>
check writes(const gk::view<T>& output, const gk::view<T>& expected) {
  return [=](const task& run) {
    std::fill_n(output.data(), output.size(), std::numeric_limits<T>::quiet_NaN());
    run();
    return relative_error(output, expected);
  };
}

/// The mean time of `calls` calls in a row.
inline double seconds_of(const task& run, int calls = 1) {
  const auto start = std::chrono::steady_clock::now();
  for (int call = 0; call < calls; ++call) run();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / calls;
}

}  // namespace bench
