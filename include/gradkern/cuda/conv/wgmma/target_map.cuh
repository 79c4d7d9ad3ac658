// Where a thread's finished sums go. All of a block's warps come here at the end of every box, and
// every instruction then keeps the tensor cores waiting. So a row's address is a sum of three
// offsets, and its test against four bounds is one subtraction.
#pragma once

#include <bit>

#include "gradkern/cuda/conv/wgmma/data_job.cuh"
#include "gradkern/cuda/conv/wgmma/pack.cuh"

namespace gradkern::detail::gpu::wgmma {

/// A step in the target: its offset, and its n, d, h and w as the bit fields of a word.
struct target_step {
  index_t offset;
  unsigned fields;
};

/// A box's `fields` say how far the target goes on along each axis, and have a guard bit above
/// each. A step that leaves the target borrows from a guard. They are 0 if the box has nothing to
/// write.
struct box_place : target_step {
  int sample;
};

/// For the target, or for one slice's partial sums.
class target_map {
 public:
  static constexpr unsigned top_guard = 1U << 31;

  template <class T, class Element>
  target_map(const conv_data_problem<T>& p, const volume<Element>& cells, const data_tiling& tiling,
             const std::vector<spatial<phase>>& phases) {
    int shift = 0;
    for (std::size_t i = 0; i < 4; ++i) {
      const window_axis along = i == 0 ? window_axis{} : p.win.axes[i - 1];
      const std::size_t own = i == 0 ? 0 : i + 1;
      const int step = p.way == direction::forward ? 1 : static_cast<int>(along.stride);
      axes_[i] = {cells.strides[own], static_cast<int>(cells.sizes[own]), step,
                  tiling.box.positions[i] * step - 1, shift};
      shift += static_cast<int>(std::bit_width(static_cast<unsigned>(axes_[i].reach)));
      guards_ |= 1U << shift++;
      for (std::size_t number = 0; i > 0 && number < phases.size(); ++number) {
        const index_t first = phases[number][i - 1].targets.first;
        phases_[number].offset += first * axes_[i].stride;
        phases_[number].fields += static_cast<unsigned>(first) << axes_[i].shift;
      }
    }
  }

  __device__ __forceinline__ box_place place(const box_origin& origin) const {
    box_place found{{0, guards_}, origin.at[0]};
    bool inside = true;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int first = origin.at[i] * axes_[i].step;
      found.offset += first * axes_[i].stride;
      found.fields |= static_cast<unsigned>(min(axes_[i].size - 1 - first, axes_[i].reach))
                      << axes_[i].shift;
      inside = inside && first < axes_[i].size;
    }
    if (!inside) found.fields = 0;
    return found;
  }

  /// From a box to one of its rows.
  __device__ __forceinline__ target_step to_row(const row_map& rows, int group, int row) const {
    target_step found{};
    const bool kept = rows.locate(group, row, [&](int axis, int at) {
      found.offset += at * axes_[axis].step * axes_[axis].stride;
      found.fields += static_cast<unsigned>(at * axes_[axis].step) << axes_[axis].shift;
    });
    return kept ? found : target_step{0, top_guard};
  }
  __device__ __forceinline__ const target_step& to_phase(int number) const {
    return phases_[number];
  }

  __device__ __forceinline__ bool has_guards(unsigned fields) const {
    return (fields & guards_) == guards_;
  }

 private:
  struct axis_entry {
    index_t stride;
    int size;
    int step;   // from one target of a phase to the next
    int reach;  // the furthest that a box goes
    int shift;  // of its field
  };

  axis_entry axes_[4]{};
  unsigned guards_ = top_guard;
  target_step phases_[max_phases]{};
};

/// The places of a block's boxes, in turn. A warp's lanes work out 32 of them at a time.
template <bool Marches>
class place_queue {
 public:
  __device__ __forceinline__ box_place next(const data_job& job, const block_work& work,
                                            const target_map& target) {
    const int turn = taken_++ % warp_size;
    if (turn == 0) {
      int tile = taken_ - 1 + thread_index() % warp_size;
      const int plane = Marches ? job.grid.planes.peel(tile) - (stacked_taps - 1) : 0;
      box_origin origin = job.grid.origin<Marches>(
          min(work.first_tile + tile * job.blocks_of_kind, job.grid.tiles));
      if constexpr (Marches) job.grid.march(origin, plane);
      ahead_ = target.place(origin);
      // A march's first planes finish targets before its segment.
      if (plane < 0) ahead_.fields = 0;
    }
    return {{__shfl_sync(whole_warp, ahead_.offset, turn),
             __shfl_sync(whole_warp, ahead_.fields, turn)},
            __shfl_sync(whole_warp, ahead_.sample, turn)};
  }

 private:
  int taken_ = 0;
  box_place ahead_{};
};

struct target_row {
  index_t offset;
  bool exists;
};

/// A thread has sums in two rows of its warpgroup's fragment. In each, it has one *run* out of
/// every four of the block's `Channels`.
template <class T, int Channels>
class thread_cells {
 public:
  static constexpr int run = run_length(sizeof(T), Channels);
  static constexpr int runs = Channels / (4 * run);

  __device__ __forceinline__ thread_cells(const data_job& job, const block_work& work,
                                          const target_map& target, int warp)
      : target_(target), block_channel_(work.column_block * Channels) {
#pragma unroll
    for (int half = 0; half < 2; ++half)
      rows_[half] = target.to_row(job.rows, warp / 4,
                                  warp % 4 * 16 + half * 8 + thread_index() % warp_size / 4);
  }

  __device__ __forceinline__ target_row row(int half, const box_place& box, int phase) const {
    const target_step& first = target_.to_phase(phase);
    return {box.offset + first.offset + rows_[half].offset,
            target_.has_guards(box.fields - first.fields - rows_[half].fields)};
  }

  /// The first channel of a run, within the block's and within the target's.
  __device__ __forceinline__ static int local_channel(int number) {
    return (4 * number + thread_index() % 4) * run;
  }
  __device__ __forceinline__ int channel(int number) const {
    return block_channel_ + local_channel(number);
  }

  /// Takes the run that starts at `sums`, as [row, channel], and adds its bias.
  __device__ __forceinline__ static void biased(float (&values)[2 * run], const float* sums,
                                                const arena& memory, int number) {
#pragma unroll
    for (int quad = 0; quad < run; quad += 4) {
      const packet<float> bias =
          load_packet<4>(memory.at<float>(bias_offset) + local_channel(number) + quad);
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const int c = quad + i % 4;
        values[i / 4 * run + c] = sums[c / 2 * 4 + i / 4 * 2 + c % 2] + bias[i % 4];
      }
    }
  }

 private:
  const target_map& target_;
  int block_channel_;
  target_step rows_[2];
};

}  // namespace gradkern::detail::gpu::wgmma
