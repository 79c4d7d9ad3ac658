// The ways for rows to lie on the lanes: one row along them, in memory or in registers, or one row
// on each.
//
// Each such walk gives stages.hpp these passes, where `f` takes a vector of each input:
//   reduce(combine, f)        each lane gets its row's total of `f`
//   reduce<true>(combine, f)  the same, and the values of `f` are kept if there is room
//   map(f), map_kept(f)       writes the output, from the inputs or from the kept values
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "gradkern/cpu/softmax/reduce.hpp"
#include "gradkern/cpu/strided.hpp"
#include "gradkern/ops/softmax/problem.hpp"

namespace gradkern::detail::rowwise {

/// Neighbouring rows, whole or one chunk of them.
template <class T>
struct row_group {
  softmax_cursor<T> start;
  softmax_axis along;
  softmax_axis across;
  /// Whether the whole output is too large for its next reader to find it in a cache.
  bool outgrows_cache = false;

  softmax_cursor<T> row(index_t i) const { return start.moved(across, i); }
};

/// `f` of the vector at `offset` in each input.
template <class Arch, class F, class T>
GRADKERN_INLINE inline auto evaluate(const F& f, const softmax_cursor<T>& at, index_t offset) {
  return f(simd<T, Arch>::load(at.in[0] + offset), simd<T, Arch>::load(at.in[1] + offset));
}

/// One contiguous row or chunk, at least a vector long. Its last vector ends where it does, and so
/// may overlap the one before: no load or store is partial.
///
/// The passes that sum and that map call `overlapped(offset)` for each vector but the last. That is
/// the kernel's chance to keep memory busy with another row.
template <class T, class Arch, class Overlapped>
class row_walk {
  using ops = simd<T, Arch>;
  using batch = typename ops::batch;
  static constexpr index_t lanes = batch::size;

 public:
  GRADKERN_INLINE row_walk(const softmax_cursor<T>& start, index_t length, Overlapped overlapped,
                           batch* kept = nullptr)
      : start_(start),
        overlapped_(overlapped),
        kept_(kept),
        leading_((length - 1) / lanes),
        last_(length - lanes) {}

  bool has_kept() const { return kept_ != nullptr; }

  template <bool Keep = false, class Combine, class F>
  GRADKERN_INLINE batch reduce(Combine combine, const F& f) const {
    const auto term = [&](index_t i, index_t offset) GRADKERN_INLINE {
      const auto value = evaluate<Arch>(f, start_, offset);
      if constexpr (Keep) {
        if (has_kept()) kept_[i] = value;
      }
      return value;
    };
    const batch last = select(first_lanes<batch>(leading_ * lanes - last_),
                              batch(Combine::identity), batch(term(leading_, last_)));
    const auto others = reduce_vectors<batch>(leading_, combine, [&](index_t i) GRADKERN_INLINE {
      const auto value = term(i, i * lanes);
      if constexpr (std::is_same_v<Combine, sum_of<batch>>) overlapped_(i * lanes);
      return value;
    });
    return fold_lanes(combine(others, last), combine);
  }

  template <class F>
  GRADKERN_INLINE void map(const F& f) const {
    const batch last = evaluate<Arch>(f, start_, last_);  // before a call in place overwrites it
    for (index_t offset = 0; offset < last_; offset += lanes) {
      ops::store(start_.out + offset, evaluate<Arch>(f, start_, offset));
      overlapped_(offset);
    }
    ops::store(start_.out + last_, last);
  }

  template <class F>
  GRADKERN_INLINE void map_kept(const F& f) const {
    for (index_t i = 0; i < leading_; ++i) ops::store(start_.out + i * lanes, f(kept_[i]));
    ops::store(start_.out + last_, f(kept_[leading_]));
  }

 private:
  softmax_cursor<T> start_;
  Overlapped overlapped_;
  batch* kept_;
  index_t leading_;  // vectors before the last
  index_t last_;     // its offset
};

/// One contiguous row of one to `Vectors` vectors, held in registers. Vectors that would pass its
/// end move back, to overlap the others.
template <class T, class Arch, int Vectors>
class register_walk {
  using ops = simd<T, Arch>;
  using batch = typename ops::batch;
  static constexpr index_t lanes = batch::size;

 public:
  GRADKERN_INLINE register_walk(const softmax_cursor<T>& start, index_t length)
      : out_(start.out), last_(length - lanes) {
    unroll<Vectors>([&](auto i) GRADKERN_INLINE {
      first_[i] = ops::load(start.in[0] + offset(i));
      second_[i] = ops::load(start.in[1] + offset(i));
    });
  }

  template <bool Keep, class Combine, class F>
  GRADKERN_INLINE batch reduce(Combine combine, const F& f) const {
    static_assert(!Keep);
    batch total = f(first_[0], second_[0]);
    unroll<Vectors - 1>([&](auto before) GRADKERN_INLINE {
      constexpr int i = before + 1;
      total = combine(total, select(first_lanes<batch>(i * lanes - last_), batch(Combine::identity),
                                    batch(f(first_[i], second_[i]))));
    });
    return fold_lanes(total, combine);
  }

  template <class F>
  GRADKERN_INLINE void map(const F& f) const {
    unroll<Vectors>(
        [&](auto i) GRADKERN_INLINE { ops::store(out_ + offset(i), f(first_[i], second_[i])); });
  }

 private:
  GRADKERN_INLINE index_t offset(int i) const { return i == 0 ? 0 : std::min(i * lanes, last_); }

  batch first_[std::size_t{Vectors}];
  batch second_[std::size_t{Vectors}];
  T* out_;
  index_t last_;
};

/// Memory that a column prefetches while it sums, one cache line for each of its vectors.
struct prefetch_run {
  std::uintptr_t address;
  index_t step, column_step;  // in bytes
};

/// One row on each lane, in scratch memory. The output replaces the first input.
template <class Batch, std::size_t Operands>
struct column_walk {
  Batch* first;
  const Batch* second;
  index_t length;
  bool keeping;  // the kept values replace the first input too
  std::array<prefetch_run, Operands> upcoming;

  GRADKERN_INLINE void advance() {
    first += length;
    second += length;
    unroll<Operands>([&](auto k) GRADKERN_INLINE {
      upcoming[k].address += static_cast<std::uintptr_t>(upcoming[k].column_step);
    });
  }

  bool has_kept() const { return keeping; }

  template <bool Keep = false, class Combine, class F>
  GRADKERN_INLINE Batch reduce(Combine combine, const F& f) const {
    return reduce_vectors<Batch>(length, combine, [&](index_t i) GRADKERN_INLINE {
      const auto value = f(first[i], second[i]);
      if constexpr (Keep) {
        if (keeping) first[i] = value;
      }
      if constexpr (std::is_same_v<Combine, sum_of<Batch>>) {
        unroll<Operands>([&](auto k) GRADKERN_INLINE {
          prefetch(upcoming[k].address + static_cast<std::uintptr_t>(i * upcoming[k].step));
        });
      }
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
