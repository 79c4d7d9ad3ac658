// The launches of layer and RMS norm.
#pragma once

#include <algorithm>

#include "gradkern/cuda/norm/by_positions.cuh"
#include "gradkern/cuda/norm/by_rows.cuh"
#include "gradkern/cuda/norm/channel_norms.cuh"

namespace gradkern::detail::gpu::norms {

/// Whether by_rows.cuh can take a pass that moves in packets.
template <class T, class Problem>
bool fits_rows(const arranged_pass<T>& a, const Problem& p) {
  return a.channel_lanes && a.channels() <= block_threads * most_row_packets * packet_size<T> &&
         p.activation == activation{} && !p.grid.has[of_residual] && !p.grid.has[of_dresidual];
}

/// The launch of either kernel of by_rows.cuh.
template <class T>
struct row_launch {
  row_launch(const arranged_pass<T>& a, reads what, int resident_blocks)
      : job{a.pass, split_for(a.channels() / packet_size<T>), 0,
            1 / static_cast<double>(a.channels())},
        is_full(a.channels() > (most_row_packets - 1) * job.split.block_lines()) {
    const index_t block_rounds = ceil_div(a.pass.grid.positions, job.split.members);
    const index_t rounds =
        std::min(ceil_div(block_rounds, resident_blocks * a.multiprocessors()), most_steps<T>);
    job.rounds = static_cast<int>(rounds);
    shape = stream_launch<packet_size<T>>(ceil_div(block_rounds, rounds), what, a.pass,
                                          most_row_packets - (is_full ? 0 : 1));
  }

  /// Two threads read a whole sector.
  static line_split split_for(index_t packets) {
    return line_split::side_by_side(
        power_of_two(ceil_div(packets, most_row_packets), packets > 1 ? 2 : 1, block_threads),
        packet_size<T>);
  }

  row_job<T> job;
  bool is_full;  // whether a thread has `most_row_packets`, and not one less
  launch_shape shape;
};

template <class T>
void run_by_rows(const cuda& on, const arranged_pass<T>& a, const forward_problem<T>& p) {
  const row_launch<T> rows(a, reads::x, 2);
  enqueue(p.operation, on, {}, [&](const queue& work) {
    work.launch(rows.is_full ? normalise_rows<T, most_row_packets>
                             : normalise_rows<T, most_row_packets - 1>,
                rows.shape, rows.job, p.measured);
  });
}

template <class T>
void run_by_rows(const cuda& on, const arranged_pass<T>& a, const backward_problem<T>& p) {
  const row_launch<T> rows(a, reads::backward, 1);
  scratch_layout layout;
  const auto parts =
      layout.reserve<gradient_sums>(p.wants_parameters ? a.channels() * rows.shape.blocks : 0);
  enqueue(p.operation, on, layout, [&](const queue& work) {
    work.launch(
        rows.is_full ? row_gradients<T, most_row_packets> : row_gradients<T, most_row_packets - 1>,
        rows.shape, rows.job, p.wants_parameters ? work(parts) : nullptr);
    launch_parameter_gradients(work, p, {work(parts), a.channels(), rows.shape.blocks}, false);
  });
}

/// The launch of either kernel of by_positions.cuh, and of `widen_affine` before it.
template <class T, int Lanes>
class position_launch {
  using kernel = void (*)(position_job<T>);

 public:
  position_launch(const arranged_pass<T>& a, scratch_layout& layout)
      : pass_(a.pass),
        split_(a.channel_lanes ? line_split::one_by_one(a.channels(), Lanes)
                               : line_split::side_by_side(teams_for(a), Lanes)),
        affine_(layout.reserve<accumulator_t<T>>(a.channels(), 2)) {}

  index_t blocks() const { return ceil_div(pass_.grid.positions, split_.block_lines()); }

  void run(const queue& work, reads what, kernel usual, kernel for_long_lines,
           const moments_table<double>& measured, gradient_sums* parts) const {
    const index_t channels = pass_.grid.channels;
    work.launch(widen_affine<T>, strided_launch(channels).early(), pass_.in.scale, pass_.in.shift,
                channels, work(affine_, 0), work(affine_, 1));
    // A forward pass streams x alone first, and the ring must serve for both.
    const auto shape_for = [&](reads some) {
      return stream_launch<Lanes>(blocks(), some, pass_, position_steps<Lanes>);
    };
    work.launch(
        channels > 128 * split_.step() ? for_long_lines : usual,
        std::ranges::max(shape_for(what), shape_for(reads::x), {}, &launch_shape::shared_bytes),
        {pass_, split_, split_.step(), work(affine_, 0), work(affine_, 1), measured, parts,
         1 / static_cast<double>(channels)});
  }

 private:
  /// A warp's width of packets. It is less if that keeps a block's cells few enough to stay in the
  /// cache, or is needed to fill the card.
  static int teams_for(const arranged_pass<T>& a) {
    const index_t packets = a.pass.grid.positions / Lanes;
    const index_t cached = std::max<index_t>(8 * block_threads / a.channels(), 8);
    const index_t wanted = std::min(cached, packets / (2 * a.multiprocessors()));
    return std::min(power_of_two(wanted, Lanes == 1 ? 16 : 4, warp_size),
                    power_of_two(packets, 1, warp_size));
  }

  const device_pass<T>& pass_;
  line_split split_;
  slot<accumulator_t<T>> affine_;
};

template <int Lanes, class T>
void run_by_positions(const cuda& on, const arranged_pass<T>& a, const forward_problem<T>& p) {
  scratch_layout layout;
  const position_launch<T, Lanes> launch(a, layout);
  enqueue(p.operation, on, layout, [&](const queue& work) {
    launch.run(work, reads::forward, normalise_positions<T, Lanes, accumulator_t<T>>,
               normalise_positions<T, Lanes, double>, p.measured, nullptr);
  });
}

template <int Lanes, class T>
void run_by_positions(const cuda& on, const arranged_pass<T>& a, const backward_problem<T>& p) {
  scratch_layout layout;
  const position_launch<T, Lanes> launch(a, layout);
  const channel_job<T> reduction = a.job(Lanes, reduction_blocks);
  const bool in_one_pass = Lanes > 1 && !a.channel_lanes;
  const index_t part_count = in_one_pass ? launch.blocks() : reduction.blocks.chunks();
  const auto parts =
      layout.reserve<gradient_sums>(p.wants_parameters ? a.channels() * part_count : 0);
  enqueue(p.operation, on, layout, [&](const queue& work) {
    // A separate reduction comes first, since dx may overwrite dy.
    if (p.wants_parameters && !in_one_pass) {
      work.launch(
          sum_chunks<T, Lanes, sets_of::positions>,
          stream_launch<Lanes>(reduction.blocks.count(), reads::backward_by_position, a.pass),
          reduction, work(parts));
    }
    launch.run(work, reads::backward, position_gradients<T, Lanes, accumulator_t<T>>,
               position_gradients<T, Lanes, double>, {},
               p.wants_parameters && in_one_pass ? work(parts) : nullptr);
    launch_parameter_gradients(work, p, {work(parts), a.channels(), part_count}, !in_one_pass);
  });
}

}  // namespace gradkern::detail::gpu::norms
