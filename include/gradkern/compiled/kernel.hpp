// What the compiled library exports.
#pragma once

namespace gradkern::detail {

template <class Problem>
struct outcome_of {
  using type = void;
};

template <class Problem>
requires requires {
  typename Problem::outcome;
}
struct outcome_of<Problem> {
  using type = typename Problem::outcome;
};

/// What `run(on, problem)` returns: the problem's member type `outcome`, or else nothing.
template <class Problem>
using outcome_t = typename outcome_of<Problem>::type;

/// The library defines this for each problem in `ops/list.hpp`. The first call on a back end loads
/// the module that holds its kernels.
template <class On, class Problem>
struct [[gnu::visibility("default")]] compiled_kernel {
  static outcome_t<Problem> run(const On& on, const Problem& problem);
};

}  // namespace gradkern::detail
