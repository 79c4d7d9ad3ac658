// Brings a thread the inputs of its steps along a line, well ahead of their use.
//
// Full bandwidth needs tens of kilobytes in flight for each multiprocessor at all times, which
// registers cannot hold beside a kernel's terms. So packets are copied asynchronously into a ring
// in shared memory. A thread reads only what it copied itself, and needs no barrier. Single
// elements are too small for such copies, and are loaded directly.
//
// Steps come in batches, which share the loop's branches and give a thread independent work.
#pragma once

#include "gradkern/cuda/norm/cells.cuh"
#include "gradkern/cuda/norm/lines.cuh"
#include "gradkern/cuda/packets.cuh"

namespace gradkern::detail::gpu::norms {

/// What a step reads. Each has all of the one before it.
enum class reads {
  x,
  forward,              // and any residual
  backward,             // and dy
  backward_by_position  // and the moments of its position
};

/// The steps in a batch, for a kernel that has the registers.
template <int Lanes>
inline constexpr int batch_steps = Lanes == 1 ? 4 : 2;

/// The inputs of a batch. Its value `i` is lane `i % Lanes` of step `i / Lanes`. Steps that do not
/// exist hold zeros.
template <class T, int Lanes, int Steps>
struct cell_batch {
  using element = T;
  using sum = accumulator_t<T>;
  static constexpr int lanes = Lanes;
  static constexpr int steps = Steps;
  static constexpr int size = Steps * Lanes;

  __device__ __forceinline__ sum x_at(int i) const { return x[i / Lanes][i % Lanes]; }

  /// Takes z without the residual, and turns it into y.
  __device__ __forceinline__ void activate(const device_pass<T>& p, sum (&z)[size]) const {
    add_residual(p, z);
    p.function.apply(z);
  }

  /// Takes z without the residual, and turns it into dz.
  __device__ __forceinline__ void take_slope(const device_pass<T>& p, sum (&z)[size]) const {
    add_residual(p, z);
    sum dz[size];
#pragma unroll
    for (int i = 0; i < size; ++i) dz[i] = dy[i / Lanes][i % Lanes];
    p.function.apply_slope(dz, z);
#pragma unroll
    for (int i = 0; i < size; ++i) z[i] = dz[i];
  }

  __device__ __forceinline__ void add_residual(const device_pass<T>& p, sum (&z)[size]) const {
    if (p.in.residual == nullptr) return;
#pragma unroll
    for (int i = 0; i < size; ++i) z[i] += residual[i / Lanes][i % Lanes];
  }

  /// Rounds `values`, and stores them in these cells of operand `k`.
  __device__ __forceinline__ void store(T* tensor, operand_number k,
                                        const sum (&values)[size]) const {
#pragma unroll
    for (int step = 0; step < Steps; ++step) {
      sum own[Lanes];
#pragma unroll
      for (int lane = 0; lane < Lanes; ++lane) own[lane] = values[step * Lanes + lane];
      if (exists[step]) store_rounded(tensor + at[step][k], own);
    }
  }

  /// Of a step's position. It is finite if the step does not exist.
  __device__ __forceinline__ standardisation<sum> set_at(int step, double eps) const {
    return {{of_position[step][0], exists[step] ? of_position[step][1] : 1}, eps};
  }

  bool exists[Steps];
  index_t cell[Steps];
  cell_offsets at[Steps];
  raw_packet<T, Lanes> x[Steps], residual[Steps], dy[Steps];
  packet<double, 2> of_position[Steps];  // its mean and variance
};

/// A block's ring is [depth, inputs, steps, threads] packets, with the inputs in the order x, dy,
/// moments and residual. A deeper one measured slower.
struct ring_shape {
  GRADKERN_HOST_DEVICE constexpr ring_shape(reads what, int steps, bool has_residual)
      : depth(1 + (steps_ahead(what) + steps - 1) / steps),
        input_packets(steps * block_threads),
        batch_packets(input_packets *
                      (1 + (what >= reads::backward ? 1 : 0) + (what > reads::backward ? 1 : 0) +
                       (what > reads::x && has_residual ? 1 : 0))) {}

  /// How many steps are in flight while a batch is used.
  GRADKERN_HOST_DEVICE static constexpr int steps_ahead(reads what) {
    if (what >= reads::backward) return 2;
    return what == reads::x ? 6 : 4;
  }

  int depth, input_packets, batch_packets;
};

/// For a kernel that streams `what`.
template <int Lanes, class T>
launch_shape stream_launch(index_t blocks, reads what, const device_pass<T>& p,
                           int steps = batch_steps<Lanes>) {
  const ring_shape ring(what, steps, p.in.residual != nullptr);
  const index_t packets = Lanes == 1 ? 0 : ring.depth * ring.batch_packets;
  return launch_shape{blocks, block_threads, packets * index_t{sizeof(packet<T>)}}.early();
}

/// Waits for the kernel ahead, and then admits the next. So when that one starts, all but this one
/// have ended.
__device__ __forceinline__ void take_turn() {
  await_previous_kernel();
  admit_next_kernel();
}

/// Where one step is.
struct step_place {
  bool exists;
  index_t cell;
  cell_offsets at;
};

/// `walk(batch, step)` gives a `step_place`. A thread has one stream at a time.
template <class Batch, reads What, class Walk>
class cell_stream {
  using T = typename Batch::element;
  static constexpr int steps = Batch::steps;
  static constexpr int depth = ring_shape(What, steps, false).depth;
  static constexpr int dy_place = ring_shape(What, steps, false).input_packets;
  static constexpr int moments_place = 2 * dy_place;
  static constexpr int residual_place = ring_shape(What, steps, false).batch_packets;

 public:
  /// Starts the first copies.
  __device__ __forceinline__ cell_stream(const device_pass<T>& p, const Walk& walk, int batches)
      : p_(p), walk_(walk), batches_(batches) {
    if constexpr (Batch::lanes > 1) {
#pragma unroll 1
      for (int i = 0; i < depth - 1; ++i) fetch(i);
    }
  }

  template <class Use>
  __device__ __forceinline__ void for_each(const Use& use) const {
#pragma unroll 1
    for (int i = 0; i < batches_; ++i) {
      Batch cells = describe(i);
      if constexpr (Batch::lanes > 1) {
        fetch(i + depth - 1);
        await_copies<depth - 1>();
        read_ring(i, cells);
      } else {
        load(cells);
      }
      use(cells);
    }
    await_copies<0>();  // the zeros that were fetched beyond the end
  }

 private:
  __device__ bool has_residual() const {
    return What > reads::x && p_.in.residual != nullptr;
  }

  __device__ __forceinline__ Batch describe(int i) const {
    Batch cells{};
#pragma unroll
    for (int step = 0; step < steps; ++step) {
      const step_place place = walk_(i, step);
      cells.exists[step] = place.exists;
      cells.cell[step] = place.cell;
      cells.at[step] = place.at;
    }
    return cells;
  }

  __device__ __forceinline__ packet<T>* slot(int i, int step) const {
    const int stage = static_cast<int>(static_cast<unsigned>(i) % depth);
    return dynamic_shared<packet<T>>() + thread_index() + step * block_threads +
           stage * (residual_place + (has_residual() ? dy_place : 0));
  }

  /// Also for steps that do not exist, which spares a branch. Their addresses are not used.
  __device__ __forceinline__ void fetch(int i) const {
    const Batch cells = describe(i);
#pragma unroll
    for (int step = 0; step < steps; ++step) {
      const cell_offsets& at = cells.at[step];
      const bool exists = cells.exists[step];
      packet<T>* const to = slot(i, step);
      copy_async<16>(to, p_.in.x + at[of_x], exists);
      if (What >= reads::backward) copy_async<16>(to + dy_place, p_.dy + at[of_dy], exists);
      if (What > reads::backward) {
        const double* from = p_.in.moments.data + at[of_moments];
        auto* const entry = reinterpret_cast<double*>(to + moments_place);
        copy_async<8>(entry, from, exists);
        copy_async<8>(entry + 1, from + p_.in.moments.to_variance, exists);
      }
    }
    if (has_residual()) {
#pragma unroll
      for (int step = 0; step < steps; ++step) {
        copy_async<16>(slot(i, step) + residual_place, p_.in.residual + cells.at[step][of_residual],
                       cells.exists[step]);
      }
    }
    commit_copies();
  }

  __device__ __forceinline__ void read_ring(int i, Batch& cells) const {
#pragma unroll
    for (int step = 0; step < steps; ++step) {
      const packet<T>* const from = slot(i, step);
      cells.x[step].load(from->values);
      if (What >= reads::backward) cells.dy[step].load(from[dy_place].values);
      if (What > reads::backward)
        cells.of_position[step] = *reinterpret_cast<const packet<double>*>(from + moments_place);
      if (has_residual()) cells.residual[step].load(from[residual_place].values);
    }
  }

  __device__ __forceinline__ void load(Batch& cells) const {
#pragma unroll
    for (int step = 0; step < steps; ++step) {
      if (!cells.exists[step]) continue;
      const cell_offsets& at = cells.at[step];
      cells.x[step].load(p_.in.x + at[of_x]);
      if (What >= reads::backward) cells.dy[step].load(p_.dy + at[of_dy]);
      if (What > reads::backward) {
        const moments found = load_moments(p_.in.moments, at[of_moments]);
        cells.of_position[step] = {{found.mean, found.variance}};
      }
      if (has_residual()) cells.residual[step].load(p_.in.residual + at[of_residual]);
    }
  }

  const device_pass<T>& p_;
  Walk walk_;
  int batches_;
};

/// Streams a thread's share of a line. `locate(cell)` gives the `cell_offsets` of a step.
template <int Lanes, reads What, int Steps = batch_steps<Lanes>, class T, class Locate>
__device__ __forceinline__ auto stream_line(const device_pass<T>& p, const line_steps& line,
                                            const Locate& locate) {
  const auto walk = [line, locate](int batch, int step) {
    const int i = batch * Steps + step;
    return step_place{i < line.count, line.first + i * line.step,
                      locate(line.first + i * line.step)};
  };
  return cell_stream<cell_batch<T, Lanes, Steps>, What, decltype(walk)>(
      p, walk, (line.count + Steps - 1) / Steps);
}

}  // namespace gradkern::detail::gpu::norms
