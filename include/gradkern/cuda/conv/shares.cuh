// Adds up the partial sums of a weight or bias gradient.
//
// Such a gradient has few results and very many terms. So each block of a first kernel sums a
// *share* of the terms into scratch memory, and `add_shares` adds the shares. Atomic additions
// would save that launch, but their order, and with it the rounding, would differ from run to run.
#pragma once

#include "gradkern/cuda/index.cuh"
#include "gradkern/cuda/queue.cuh"

namespace gradkern::detail::gpu {

inline constexpr int share_threads = 256;
/// A thread adds so many shares in their own type, and those runs in f64.
inline constexpr int share_run = 64;

/// How the threads that hold parts of one sum combine them.
enum class combine_order { pairwise, sequential };

/// Adds the values of the threads whose numbers are equal modulo `width`, a power of two, in a
/// block of `share_threads`. The first `width` threads get the totals.
template <combine_order Order, class Value>
__device__ __forceinline__ Value combine_threads(Value value, int width) {
  __shared__ Value of_thread[share_threads];
  const int own = thread_index();
  if constexpr (Order == combine_order::pairwise) {
    for (int half = share_threads / 2; half >= width; half /= 2) {
      if (own >= half && own < 2 * half) of_thread[own] = value;
      __syncthreads();
      if (own < half) value += of_thread[own + half];
    }
  } else {
    of_thread[own] = value;
    __syncthreads();
    if (own < width) {
      for (int other = width; other < share_threads; other += width)
        value += of_thread[own + other];
    }
  }
  return value;
}

/// The first kernel's partial sums, as [shares, size].
template <class S>
struct share_table {
  const S* sums = nullptr;
  index_t shares = 0, size = 0;
};

/// More threads split a sum's shares as long as the sums alone would leave the GPU idle.
template <class S>
int ways_to_fill(const share_table<S>& table, int lanes, int multiprocessors) {
  int count = 1;
  while (count < 64 && 8 * count <= table.shares &&
         table.size / lanes * count < 1024 * multiprocessors)
    count *= 2;
  return count;
}

/// `sink.ways` threads work on the same sums. Thread k of them adds shares k, k + ways, ..., and
/// then they combine what they have. A `Sink` knows which results the sums are. It has:
///
///   sum, lanes   the type of the sums, and how many neighbouring ones a thread takes
///   ways, order  a power of two and a `combine_order`, which together fix the rounding
///   first_sum(number)
///                optional: the first of the sums that a thread takes, if not `number * lanes`
///   write(totals, first, owns)
///                gives the totals from number `first` on to the epilogue. Every thread calls it,
///                so that a warp can repair together, but only those with `owns` hold totals.
template <class Sink>
__global__ void __launch_bounds__(share_threads, 4)
    add_shares(const __grid_constant__ share_table<typename Sink::sum> table,
               const __grid_constant__ Sink sink) {
  const int width = share_threads / sink.ways;
  const index_t number = index_t{blockIdx.x} * width + thread_index() % width;
  index_t first = number * Sink::lanes;
  if constexpr (requires { sink.first_sum(number); }) first = sink.first_sum(number);
  await_previous_kernel();
  const index_t shares = first < table.size ? table.shares : 0;
  double wide[Sink::lanes]{};
  for (index_t share = thread_index() / width; share < shares;) {
    const index_t end = min(share + index_t{share_run} * sink.ways, shares);
    packet<typename Sink::sum, Sink::lanes> run{};
#pragma unroll 8
    for (; share < end; share += sink.ways)
      run += load_packet<Sink::lanes>(table.sums + share * table.size + first);
    for (int i = 0; i < Sink::lanes; ++i) wide[i] += run[i];
  }
  packet<typename Sink::sum, Sink::lanes> totals;
  for (int i = 0; i < Sink::lanes; ++i) totals[i] = static_cast<typename Sink::sum>(wide[i]);
  if (sink.ways > 1) totals = combine_threads<Sink::order>(totals, width);
  sink.write(totals, first, thread_index() < width && first < table.size);
}

/// `table.size` is a multiple of `Sink::lanes`.
template <class Sink>
void launch_add_shares(const queue& q, const share_table<typename Sink::sum>& table,
                       const Sink& sink) {
  const index_t blocks = ceil_div(table.size / Sink::lanes, share_threads / sink.ways);
  q.launch(add_shares<Sink>, launch_shape{blocks, share_threads}.early(), table, sink);
}

}  // namespace gradkern::detail::gpu
