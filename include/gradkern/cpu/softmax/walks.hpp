// The two ways for rows to lie on the lanes: one row along them, or one row on each.
//
// A walk offers a formula these, where `f` takes a vector of each input:
//   reduce(combine, f)        each lane gets its row's total of `f`
//   reduce<true>(combine, f)  the same, and the values of `f` are kept if there is room
//   map(f), map_kept(f)       writes the output, from the inputs or from the kept values
#pragma once

#include <algorithm>

#include "gradkern/core/softmax/problem.hpp"
#include "gradkern/cpu/softmax/reduce.hpp"
#include "gradkern/cpu/strided.hpp"

namespace gradkern::detail::rowwise {

/// One row, or one chunk of it, along the lanes.
///
/// Passes over a row alternately read and write memory. To keep both busy, each pass prefetches
/// for a later one: reductions the output, and the others the inputs of the row that comes `next`.
template <class T, class Arch, int Inputs>
class row_walk {
  using ops = simd<T, Arch>;
  using batch = typename ops::batch;
  static constexpr index_t lanes = ops::lanes;

 public:
  row_walk(const softmax_cursor<T>& start, const softmax_axis& along, const softmax_cursor<T>& next,
           batch* kept)
      : start_(start), next_(next), along_(along), kept_(kept) {
    const bool contiguous = along.strides[0] == 1 && along.strides[1] == 1 && along.strides[2] == 1;
    whole_ = contiguous ? along.size / lanes : 0;
    vectors_ = (along.size + lanes - 1) / lanes;
  }

  bool has_kept() const { return kept_ != nullptr; }

  template <bool Keep = false, class Combine, class F>
  GRADKERN_INLINE batch reduce(Combine combine, const F& f) const {
    const auto keep = [&](index_t i, batch value) GRADKERN_INLINE {
      if (Keep && has_kept()) kept_[i] = value;
      return value;
    };
    batch total = reduce_vectors<batch>(whole_, combine, [&](index_t i) GRADKERN_INLINE {
      if constexpr (Keep) {
        prefetch_inputs(i);
      } else {
        __builtin_prefetch(start_.out + i * lanes);
      }
      return keep(i, apply_whole(f, i));
    });
    const auto partial = [&](index_t i) GRADKERN_INLINE {
      return keep(i, keep_first(apply_part(f, i), count_at(i), batch(Combine::identity)));
    };
    if (vectors_ == whole_ + 1) {
      total = combine(total, partial(whole_));
    } else if (vectors_ > whole_) [[unlikely]] {
      total = reduce_vectors<batch>(vectors_, combine, partial);
    }
    return fold_lanes(total, combine);
  }

  template <class F>
  GRADKERN_INLINE void map(const F& f) const {
    for (index_t i = 0; i < whole_; ++i) {
      prefetch_inputs(i);
      ops::store(start_.out + i * lanes, apply_whole(f, i));
    }
    for (index_t i = whole_; i < vectors_; ++i) store_part(i, apply_part(f, i));
  }

  template <class F>
  GRADKERN_INLINE void map_kept(const F& f) const {
    for (index_t i = 0; i < whole_; ++i) ops::store(start_.out + i * lanes, f(kept_[i]));
    for (index_t i = whole_; i < vectors_; ++i) store_part(i, f(kept_[i]));
  }

 private:
  GRADKERN_INLINE index_t count_at(index_t i) const {
    return std::min(lanes, along_.size - i * lanes);
  }

  GRADKERN_INLINE void prefetch_inputs(index_t i) const {
    unroll<Inputs>([&](auto k) GRADKERN_INLINE { __builtin_prefetch(next_.in[k] + i * lanes); });
  }

  template <class F>
  GRADKERN_INLINE batch apply_whole(const F& f, index_t i) const {
    return f(ops::load(start_.in[0] + i * lanes), ops::load(start_.in[Inputs - 1] + i * lanes));
  }

  /// For the last vector of a contiguous row, and every vector of any other.
  template <class F>
  GRADKERN_INLINE batch apply_part(const F& f, index_t i) const {
    const softmax_cursor<T> at = start_.moved(along_, i * lanes);
    batch in[std::size_t{Inputs}];
    unroll<Inputs>([&](auto k) GRADKERN_INLINE {
      in[k] = strip<T, Arch>(along_.strides[k], count_at(i)).load(at.in[k]);
    });
    return f(in[0], in[Inputs - 1]);
  }

  GRADKERN_INLINE void store_part(index_t i, batch value) const {
    strip<T, Arch>(along_.strides[2], count_at(i))
        .store(start_.moved(along_, i * lanes).out, value);
  }

  softmax_cursor<T> start_;
  softmax_cursor<T> next_;
  softmax_axis along_;
  batch* kept_;
  index_t whole_;    // vectors that plain loads reach
  index_t vectors_;  // with the others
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
