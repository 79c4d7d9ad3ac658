// The two ways for rows to lie on the lanes: one row along them, or one row on each.
//
// A walk offers a formula these, where `f` takes a vector of each input:
//   reduce(combine, f)        each lane gets its row's total of `f`
//   reduce<true>(combine, f)  the same, and the values of `f` are kept if there is room
//   map(f), map_kept(f)       writes the output, from the inputs or from the kept values
#pragma once

#include <array>
#include <cstddef>

#include "gradkern/core/softmax/problem.hpp"
#include "gradkern/cpu/softmax/reduce.hpp"
#include "gradkern/cpu/strided.hpp"

namespace gradkern::detail::rowwise {

/// Runs of memory, each as long as a row, for the passes over that row to prefetch.
template <class T>
struct prefetch_plan {
  const T* while_reading;
  std::array<const T*, 2> later;  // one for each input
};

/// One row, or one chunk of it, along the lanes. A row is often only a few vectors long, so the
/// `Contiguous` walk is spared even the tests for other strides.
template <class T, class Arch, int Inputs, bool Contiguous>
class row_walk {
  using batch = typename simd<T, Arch>::batch;
  static constexpr index_t lanes = batch::size;

 public:
  row_walk(const softmax_cursor<T>& start, const softmax_axis& along, const prefetch_plan<T>& ahead,
           batch* kept)
      : start_(start),
        ahead_(ahead),
        strides_(along.strides),
        kept_(kept),
        whole_(along.size / lanes),
        rest_(along.size % lanes) {}

  bool has_kept() const { return kept_ != nullptr; }

  template <bool Keep = false, class Combine, class F>
  GRADKERN_INLINE batch reduce(Combine combine, const F& f) const {
    const auto term = [&](index_t i, index_t count) GRADKERN_INLINE {
      if constexpr (Keep) {
        prefetch_later(i);
      } else {
        prefetch(ahead_.while_reading, i);
      }
      const batch value = apply(f, i, count);
      if (Keep && has_kept()) kept_[i] = value;
      return value;
    };
    auto total = reduce_vectors<batch>(whole_, combine,
                                       [&](index_t i) GRADKERN_INLINE { return term(i, lanes); });
    if (rest_ > 0) {
      total = combine(total, keep_first(term(whole_, rest_), rest_, batch(Combine::identity)));
    }
    return fold_lanes(total, combine);
  }

  template <class F>
  GRADKERN_INLINE void map(const F& f) const {
    write([&](index_t i, index_t count) GRADKERN_INLINE {
      prefetch_later(i);
      return apply(f, i, count);
    });
  }

  template <class F>
  GRADKERN_INLINE void map_kept(const F& f) const {
    write([&](index_t i, index_t /*count*/) GRADKERN_INLINE { return f(kept_[i]); });
  }

 private:
  GRADKERN_INLINE index_t step(std::size_t operand) const {
    return Contiguous ? 1 : strides_[operand];
  }

  GRADKERN_INLINE static void prefetch(const T* run, index_t i) {
    if constexpr (Contiguous) __builtin_prefetch(run + i * lanes);
  }
  GRADKERN_INLINE void prefetch_later(index_t i) const {
    unroll<Inputs>([&](auto k) GRADKERN_INLINE { prefetch(ahead_.later[k], i); });
  }

  /// `f` of the first `count` lanes of vector `i`.
  template <class F>
  GRADKERN_INLINE batch apply(const F& f, index_t i, index_t count) const {
    batch in[std::size_t{Inputs}];
    unroll<Inputs>([&](auto k) GRADKERN_INLINE {
      in[k] = strip<T, Arch>(step(k), count).load(start_.in[k] + i * lanes * step(k));
    });
    return f(in[0], in[Inputs - 1]);
  }

  template <class ValueOf>
  GRADKERN_INLINE void write(const ValueOf& value_of) const {
    const auto put = [&](index_t i, index_t count) GRADKERN_INLINE {
      strip<T, Arch>(step(2), count).store(start_.out + i * lanes * step(2), value_of(i, count));
    };
    for (index_t i = 0; i < whole_; ++i) put(i, lanes);
    if (rest_ > 0) put(whole_, rest_);
  }

  softmax_cursor<T> start_;
  prefetch_plan<T> ahead_;
  std::array<index_t, 3> strides_;
  batch* kept_;
  index_t whole_;  // vectors
  index_t rest_;   // elements after them
};

/// One row on each lane, in scratch memory. The output replaces the first input.
template <class Batch>
struct column_walk {
  Batch* first;
  const Batch* second;
  index_t length;
  bool keeping;  // the kept values replace the first input too

  bool has_kept() const { return keeping; }

  template <bool Keep = false, class Combine, class F>
  GRADKERN_INLINE Batch reduce(Combine combine, const F& f) const {
    return reduce_vectors<Batch>(length, combine, [&](index_t i) GRADKERN_INLINE {
      const Batch value = f(first[i], second[i]);
      if (Keep && keeping) first[i] = value;
      return value;
    });
  }

  template <class F>
  GRADKERN_INLINE void map(const F& f) const {
    for (index_t i = 0; i < length; ++i) first[i] = f(first[i], second[i]);
  }

  template <class F>
  GRADKERN_INLINE void map_kept(const F& f) const {
    for (index_t i = 0; i < length; ++i) first[i] = f(first[i]);
  }
};

}  // namespace gradkern::detail::rowwise
