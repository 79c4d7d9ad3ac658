// The small kernels that join the parts of parts.cuh, in f64 and in a fixed order. Each starts
// early, so the kernel that writes its parts should call `admit_next_kernel`.
#pragma once

#include <algorithm>
#include <bit>

#include "gradkern/cuda/norm/parts.cuh"
#include "gradkern/cuda/norm/terms.cuh"
#include "gradkern/cuda/reduce.cuh"

namespace gradkern::detail::gpu::norms {

inline constexpr int max_join_threads = 1024;

/// A launch with a team of threads for each of `count` totals, which has `terms` terms. A team is a
/// part of a warp, or a block.
class join_teams {
 public:
  join_teams(index_t total_count, index_t term_count)
      : count(total_count),
        terms(term_count),
        members_(static_cast<int>(std::bit_ceil(static_cast<unsigned>(
            std::clamp<index_t>(ceil_div(terms, batch), 1, max_join_threads))))),
        teams_(members_ > warp_size ? 1 : 4 * warp_size / members_) {}

  launch_shape shape() const {
    return launch_shape{ceil_div(count, teams_), teams_ * members_}.early();
  }

  /// This thread's total. Teams beyond the last repeat it, and do not write.
  __device__ index_t number() const { return min(wanted(), count - 1); }
  __device__ bool writes() const { return wanted() < count && member() == 0; }

  /// The sum of `term(i)`, which is a `packet` of doubles. Every thread must call it.
  template <class Term>
  __device__ __forceinline__ auto sum(const Term& term) const {
    decltype(term(terms)) total{};
#pragma unroll 1
    for (index_t first = member(); first < terms; first += index_t{batch} * members_) {
      // Loads without a branch are all in flight together.
#pragma unroll
      for (int i = 0; i < batch; ++i) {
        const auto next = term(min(first + index_t{i} * members_, terms - 1));
        if (first + index_t{i} * members_ < terms) total += next;
      }
    }
    for (double& each : total.values)
      each = members_ > warp_size ? block_reduce(each) : warp_reduce(each, add{}, members_);
    return total;
  }

  index_t count, terms;

 private:
  static constexpr int batch = 4;

  __device__ int member() const {
    return thread_index() & (members_ - 1);
  }
  __device__ index_t wanted() const {
    return index_t{blockIdx.x} * teams_ + thread_index() / members_;
  }

  int members_, teams_;
};

using two_sums = packet<double, 2>;

/// A total for each set, whose parts lie together.
template <class S>
__global__ void __launch_bounds__(max_join_threads)
    join_moments(const part_moments<S>* parts, join_teams sets, divisor groups,
                 moments_table<double> table) {
  admit_next_kernel();
  await_previous_kernel();
  const part_moments<S>* own = parts + sets.number() * sets.terms;
  const double origin = own[0].mean();
  const two_sums first = sets.sum([&](index_t i) {
    const part_moments<S> part = own[i];
    return two_sums{{part.count, part.count * (part.mean() - origin)}};
  });
  const double per_cell = 1 / first[0];
  const double mean = origin + first[1] * per_cell;
  const double squares = sets.sum([&](index_t i) {
    const part_moments<S> part = own[i];
    const double gap = part.mean() - mean;
    return packet<double, 1>{{part.squares + part.count * gap * gap}};
  })[0];
  if (!sets.writes()) return;
  index_t sample = sets.number();
  const index_t group = groups.peel(sample);
  store_moments(table, table.offset(sample, group),
                finish_moments<S>(mean, squares, per_cell, true));
}

/// The sizes of a `part_table`.
struct part_counts {
  index_t samples = 0, channels = 0, parts = 0;
};

/// The scratch memory and the launch that turn parts into the moments of sets. A set is `group`
/// channels of one sample, or with `spans_batch` of all.
template <class S>
class moments_join {
 public:
  moments_join(const part_counts& sizes, index_t group, bool spans_batch, scratch_layout& layout)
      : sizes_(sizes),
        group_(group),
        spans_batch_(spans_batch),
        parts_(layout.reserve<part_moments<S>>(sizes.samples * sizes.channels * sizes.parts)) {}

  part_table<part_moments<S>> parts(const queue& q) const {
    if (spans_batch_) return {q(parts_), sizes_.parts, sizes_.samples * sizes_.parts};
    return {q(parts_), sizes_.channels * sizes_.parts, sizes_.parts};
  }

  void launch(const queue& q, const moments_table<double>& to) const {
    const index_t groups = sizes_.channels / group_;
    const index_t joined = spans_batch_ ? sizes_.samples : 1;
    const join_teams sets(sizes_.samples / joined * groups, group_ * joined * sizes_.parts);
    q.launch(join_moments<S>, sets.shape(), q(parts_), sets, groups, to);
  }

 private:
  part_counts sizes_;
  index_t group_;
  bool spans_batch_;
  slot<part_moments<S>> parts_;
};

/// A total for each sample and channel: sum(dz) and sum(dz u).
template <class T>
__global__ void __launch_bounds__(max_join_threads)
    join_sums(const part_sums<accumulator_t<T>>* parts, join_teams lines, divisor channels,
              const __grid_constant__ norm_inputs<T> in, double* sums) {
  admit_next_kernel();
  await_previous_kernel();
  index_t sample = lines.number();
  const index_t channel = channels.peel(sample);
  const auto set = set_of(in, sample, channel / in.group);
  const two_sums total = lines.sum([&](index_t i) {
    const auto part = parts[lines.number() * lines.terms + i];
    return two_sums{{part.plain, part.weighted}};
  });
  if (!lines.writes()) return;
  sums[2 * lines.number()] = total[0];
  sums[2 * lines.number() + 1] = set.sum_with_u(total[0], total[1]);
}

/// The scratch memory and the launch that turn parts into the data of a `known_sums`.
template <class T>
class sums_join {
  using part = part_sums<accumulator_t<T>>;

 public:
  sums_join(const part_counts& sizes, scratch_layout& layout)
      : sizes_(sizes), parts_(layout.reserve<part>(sizes.samples * sizes.channels * sizes.parts)) {}

  part_table<part> parts(const queue& q) const {
    return {q(parts_), sizes_.channels * sizes_.parts, sizes_.parts};
  }

  void launch(const queue& q, const norm_inputs<T>& in, double* to) const {
    const join_teams lines(sizes_.samples * sizes_.channels, sizes_.parts);
    q.launch(join_sums<T>, lines.shape(), q(parts_), lines, sizes_.channels, in, to);
  }

 private:
  part_counts sizes_;
  slot<part> parts_;
};

}  // namespace gradkern::detail::gpu::norms
