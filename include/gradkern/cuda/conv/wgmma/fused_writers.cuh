// The writers for the steps of a fused call, for `accumulate` and `clamp`, and for targets that do
// not hold packets.
#pragma once

#include "gradkern/cuda/conv/wgmma/data_writer.cuh"

namespace gradkern::detail::gpu::wgmma {

template <class T, int Channels>
class run_loop {
 protected:
  using cells = thread_cells<T, Channels>;
  static constexpr int run = cells::run;
  using runs = channel_runs<T, 2, run>;

  __device__ __forceinline__ explicit run_loop(const warp_context<T>& own)
      : own_(own), cells_(own.job, own.work, own.steps.map, own.warp) {}

  /// Brings a warp's cells of `tensor`, if there is one, to L2 while the products run.
  __device__ __forceinline__ void prefetch_cells(const T* tensor, const box_place& box,
                                                 int phase) const {
    if (tensor == nullptr || !own_.steps.in_packets || box.fields == 0) return;
    constexpr int line = 64 / sizeof(T);
    const int first = own_.work.column_block * Channels;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const target_row row = cells_.row(half, box, phase);
#pragma unroll
      for (int quad = 0; quad < Channels; quad += 4 * line) {
        const int c = quad + thread_index() % 4 * line;
        if (row.exists && c < Channels && first + c < own_.steps.channels)
          prefetch(tensor + row.offset + first + c);
      }
    }
  }

  __device__ __forceinline__ runs place(const target_row (&rows)[2], int number) const {
    const data_steps<T>& steps = own_.steps;
    const index_t start = cells_.channel(number) * steps.channel_stride;
    const int lanes = steps.channels - cells_.channel(number);
    return {steps.in_packets,
            steps.channel_stride,
            {rows[0].offset + start, rows[1].offset + start},
            {rows[0].exists ? lanes : 0, rows[1].exists ? lanes : 0}};
  }

  /// Calls `visit(values, their cells, number)` for each run, with its bias.
  template <class Visit>
  __device__ __forceinline__ void for_each_run(const float* sums, const target_row (&rows)[2],
                                               const Visit& visit) const {
#pragma unroll
    for (int number = 0; number < cells::runs; ++number) {
      float values[2 * run];
      cells::biased(values, sums + 2 * run * number, own_.memory, number);
      visit(values, place(rows, number), number);
    }
  }

  const warp_context<T>& own_;
  cells cells_;
};

/// Any epilogue.
template <class T, int Channels>
class epilogue_writer : run_loop<T, Channels> {
  using loop = run_loop<T, Channels>;
  using loop::cells_;
  using loop::own_;

 public:
  __device__ __forceinline__ explicit epilogue_writer(const warp_context<T>& own) : loop(own) {}

  __device__ __forceinline__ void prepare(const box_place& box, int phase) const {
    this->prefetch_cells(own_.steps.epilogue.residual, box, phase);
  }
  __device__ __forceinline__ void finish() const {}

  __device__ __forceinline__ void write(float* sums, const box_place& box, int phase) const {
    const target_row rows[2]{cells_.row(0, box, phase), cells_.row(1, box, phase)};
    // The loop has the activations' code only once. An index would move the sums to memory.
#pragma unroll 1
    for (int number = 0; number < loop::cells::runs; ++number) {
      float values[2 * loop::run];
      loop::cells::biased(values, sums, own_.memory, number);
      this->place(rows, number).finish(own_.steps.epilogue, own_.steps.target, values);
#pragma unroll
      for (int i = 2 * loop::run; i < Channels / 2; ++i) sums[i - 2 * loop::run] = sums[i];
    }
  }
};

/// What comes before a norm: a residual, and the moments.
template <class T, int Channels>
class moments_writer : run_loop<T, Channels> {
  using loop = run_loop<T, Channels>;
  using loop::cells_;
  using loop::own_;
  using loop::run;

 public:
  __device__ __forceinline__ explicit moments_writer(const warp_context<T>& own)
      : loop(own), totals_(own.steps.totals, own.job, own.work, own.memory, own.warp) {}

  __device__ __forceinline__ void prepare(const box_place& box, int phase) {
    totals_.enter(box.sample);
    this->prefetch_cells(own_.steps.epilogue.residual, box, phase);
  }
  __device__ __forceinline__ void finish() { totals_.leave(); }

  __device__ __forceinline__ void write(float* sums, const box_place& box, int phase) {
    const target_row rows[2]{cells_.row(0, box, phase), cells_.row(1, box, phase)};
    const int origin_row = totals_.count_rows(rows[0].exists, rows[1].exists);
    this->for_each_run(sums, rows, [&](auto& values, const auto& place, int number) {
      if (own_.steps.epilogue.residual != nullptr) place.add(own_.steps.epilogue.residual, values);
      place.store(own_.steps.target, values);
      measure(values, rows, origin_row, number);
    });
  }

 private:
  __device__ __forceinline__ void measure(float (&values)[2 * run], const target_row (&rows)[2],
                                          int origin_row, int number) {
    round_as_stored<T>(values);
    float* const origins =
        totals_.column(totals_column::origin) + loop::cells::local_channel(number);
    if (origin_row >= 0) {
#pragma unroll
      for (int i = 0; i < 2 * run; ++i) {
        if (totals_.row_number(i / run) == origin_row) origins[i % run] = values[i];
      }
      __syncwarp();
    }
#pragma unroll
    for (int quad = 0; quad < run; quad += 4) {
      const packet<float> origin = load_packet<4>(origins + quad);
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const int c = quad + i % 4;
        const float deviation = values[i / 4 * run + c] - origin[i % 4];
        if (!rows[i / 4].exists) continue;
        totals_.held[number][c] += deviation;
        totals_.held[number][run + c] += deviation * deviation;
      }
    }
  }

  block_totals<Channels, run> totals_;
};

/// An input gradient's slope, and its two sums.
template <class T, int Channels>
class slope_writer : run_loop<T, Channels> {
  using loop = run_loop<T, Channels>;
  using loop::cells_;
  using loop::own_;
  using loop::run;

 public:
  __device__ __forceinline__ explicit slope_writer(const warp_context<T>& own)
      : loop(own), totals_(own.steps.totals, own.job, own.work, own.memory, own.warp) {}

  __device__ __forceinline__ void prepare(const box_place& box, int phase) {
    if (totals_.enter(box.sample)) {
#pragma unroll 1
      for (int c = thread_index() % warp_size; c < Channels; c += warp_size) {
        const auto terms =
            own_.steps.slope.terms.at(box.sample, own_.work.column_block * Channels + c);
        totals_.column(totals_column::origin)[c] = terms.center;
        totals_.column(totals_column::gain)[c] = terms.gain;
        totals_.column(totals_column::offset)[c] = terms.offset;
      }
      __syncwarp();
    }
    this->prefetch_cells(own_.steps.slope_x, box, phase);
  }
  __device__ __forceinline__ void finish() {
    totals_.leave();
  }

  __device__ __forceinline__ void write(float* sums, const box_place& box, int phase) {
    const target_row rows[2]{cells_.row(0, box, phase), cells_.row(1, box, phase)};
    this->for_each_run(sums, rows, [&](auto& values, const auto& place, int number) {
      float x[2 * run];
      place.load(own_.steps.slope_x, x);
      visit_light(own_.steps.slope.function, [&](const auto& function) {
#pragma unroll
        for (int quad = 0; quad < run; quad += 4) {
          const auto terms = [&](totals_column which) {
            return load_packet<4>(totals_.column(which) + loop::cells::local_channel(number) +
                                  quad);
          };
          const packet<float> center = terms(totals_column::origin);
          const packet<float> gain = terms(totals_column::gain);
          const packet<float> offset = terms(totals_column::offset);
#pragma unroll
          for (int j = 0; j < 8; ++j) {
            const int i = j / 4 * run + quad + j % 4;
            const norms::affine_terms<float> own{center[j % 4], gain[j % 4], offset[j % 4]};
            values[i] = function.gradient(values[i], own.of(x[i]));
            if (!rows[j / 4].exists) continue;
            totals_.held[number][i % run] += values[i];
            totals_.held[number][run + i % run] += values[i] * (x[i] - own.center);
          }
        }
      });
      place.store(own_.steps.target, values);
    });
  }

 private:
  block_totals<Channels, run> totals_;
};

}  // namespace gradkern::detail::gpu::wgmma
