// The launches of instance, group and batch norm, and of an activation alone.
#pragma once

#include "gradkern/cuda/norm/totals.cuh"

namespace gradkern::detail::gpu::norms {

/// A thread's running sums lose accuracy with their length, which 16-bit results show later.
template <class T>
inline constexpr index_t most_steps = sizeof(T) == 2 ? 256 : 64;

/// A pass, and how its cells lie in memory.
template <class T>
struct arranged_pass {
  const char* operation;
  device_pass<T> pass;
  bool channel_lanes;  // whether packets lie along the channels, and not along the positions
  index_t spread;      // how many of the grid's channels make a real one

  index_t channels() const { return pass.grid.channels / spread; }
  index_t groups() const { return channels() / pass.in.group; }
  index_t multiprocessors() const { return current_device(operation).multiprocessors; }

  /// For by_channels.cuh. A warp reads up to 32 packets in a row. Single elements are not
  /// streamed ahead, and make up for that with more blocks.
  channel_job<T> job(int lanes, int resident_blocks) const {
    const auto teams = static_cast<int>(even_piece(pass.grid.channels / lanes, warp_size));
    const line_split split = channel_lanes ? line_split::side_by_side(teams, lanes)
                                           : line_split::one_by_one(pass.grid.positions, lanes);
    const index_t blocks = (lanes == 1 ? 8 : resident_blocks) * multiprocessors();
    return {pass, {pass.grid, split, blocks, most_steps<T>}, spread, pass.in.group};
  }
};

template <class T>
void launch_parameter_gradients(const queue& work, const backward_problem<T>& p,
                                const sums_table& sums, bool follows_map) {
  if (!p.wants_parameters) return;
  const join_teams channels(p.grid.channels.size,
                            p.grid.cells() > 0 ? p.grid.samples.size * sums.parts.value() : 0);
  work.launch(join_parameter_gradients<T>, channels.shape(), sums, channels, p.dscale, p.dshift,
              follows_map);
}

template <int Lanes, class T>
void run_by_channels(const cuda& on, const arranged_pass<T>& a, const forward_problem<T>& p) {
  const index_t samples = a.pass.grid.samples;
  const bool measures = p.in.source == moments_from::input;
  const channel_job<T> reduction = a.job(Lanes, reduction_blocks);
  scratch_layout layout;
  const moments_join<accumulator_t<T>> join(
      {samples, a.channels(), measures ? a.spread * reduction.blocks.chunks() : 0}, p.in.group,
      false, layout);
  const auto own_table = layout.reserve<double>(measures ? 2 * samples * a.groups() : 0);
  enqueue(p.operation, on, layout, [&](const queue& work) {
    const moments_table<double> table =
        p.measured.data != nullptr ? p.measured
                                   : moments_table<double>{work(own_table), 2 * a.groups(), 2};
    channel_job<T> map = a.job(Lanes, map_blocks(reads::forward));
    if (measures) {
      work.launch(measure_chunks<T, Lanes>,
                  stream_launch<Lanes>(reduction.blocks.count(), reads::x, a.pass), reduction,
                  join.parts(work).data);
      join.launch(work, table);
      map.pass.in.moments = table.read_only();
    }
    if (!p.grid.has[of_out]) return;
    work.launch(map_chunks<T, Lanes, reads::forward>,
                stream_launch<Lanes>(map.blocks.count(), reads::forward, a.pass), map, nullptr,
                measures);
    if (!p.running.wanted) return;
    work.launch(update_running<T>, strided_launch(a.channels()).early(), table, samples,
                a.channels(), p.grid.positions(), p.running);
  });
}

template <int Lanes, class T>
void run_by_channels(const cuda& on, const arranged_pass<T>& a, const backward_problem<T>& p) {
  const index_t samples = a.pass.grid.samples;
  const bool owes = p.in.source == moments_from::input;
  const bool reduces = (owes || p.wants_parameters) && !p.sums.present();
  const channel_job<T> reduction = a.job(Lanes, reduction_blocks);
  const index_t part_count = a.spread * reduction.blocks.chunks();
  scratch_layout layout;
  const auto parts =
      layout.reserve<gradient_sums>(reduces ? samples * a.channels() * part_count : 0);
  const auto owed = layout.reserve<moment_terms<accumulator_t<T>>>(owes ? samples * a.groups() : 0);
  enqueue(p.operation, on, layout, [&](const queue& work) {
    const sums_table sums =
        reduces ? sums_table(work(parts), a.channels(), part_count) : sums_table(p.sums);
    if (reduces) {
      work.launch(sum_chunks<T, Lanes, sets_of::channels>,
                  stream_launch<Lanes>(reduction.blocks.count(), reads::backward, a.pass),
                  reduction, work(parts));
    }
    if (owes) {
      const join_teams sets(samples * a.groups(), p.in.group * sums.parts.value());
      work.launch(join_owed_terms<T>, sets.shape(), p.in, sums, sets, a.groups(),
                  1 / static_cast<double>(p.grid.positions() * p.in.group), work(owed));
    }
    const channel_job<T> map = a.job(Lanes, map_blocks(reads::backward));
    work.launch(map_chunks<T, Lanes, reads::backward>,
                stream_launch<Lanes>(map.blocks.count(), reads::backward, a.pass), map,
                owes ? work(owed) : nullptr, reduces);
    launch_parameter_gradients(work, p, sums, true);
  });
}

}  // namespace gradkern::detail::gpu::norms
