// Lists and times the proposals for a pass. The kernels are instantiated here, since the compiled
// library hides its estimates.
#pragma once

#include <algorithm>
#include <random>
#include <vector>

#include "gradkern/cpu/conv/run.hpp"
#include "tune/request.hpp"

namespace bench {

/// The least time of a call, after one that warms the caches. A slow call is repeated less.
inline double least_seconds(const task& run) {
  double best = seconds_of(run);
  double spent = 0;
  for (int samples = 0; samples < 5 && spent < 1.5e-3; ++samples) {
    const int calls = static_cast<int>(std::clamp(2e-5 / best, 1.0, 100.0));
    const double seconds = seconds_of(run, calls);
    best = std::min(best, seconds);
    spent += seconds * calls;
  }
  return best;
}

/// Memory for one tensor of every request, so that none waits for pages or for random numbers.
template <class T>
class tensor_pool {
 public:
  /// A view without memory, which is enough for an estimate, unless it is `filled`.
  gk::view<T> view(const gk::shape& sizes, gk::layout order, bool filled) {
    if (filled && values_.size() < sizes.count()) {
      values_ = gk::tensor<T>(gk::shape{2 * sizes.count()});
      std::minstd_rand random(static_cast<unsigned>(sizes.count()));
      std::uniform_real_distribution<float> uniform(-1, 1);
      for (T& value : values_) value = static_cast<T>(uniform(random));
    }
    return {filled ? values_.data() : nullptr, sizes, order};
  }

 private:
  gk::tensor<T> values_{gk::shape{0}};
};

/// Answers a request, once its problem is described.
template <class T>
struct pass_timer {
  using S = gk::accumulator_t<T>;
  using arch = gk::detail::native_arch;
  using data_problem = gk::detail::conv_data_problem<T>;
  using weight_problem = gk::detail::conv_weight_problem<T>;

  void operator()(const data_problem& p) const {
    fill_in(gk::detail::pass_outline::of(p, asked.planned), p);
  }
  void operator()(const weight_problem& p) const { fill_in(gk::detail::pass_outline::of(p), p); }

  template <class Problem>
  void fill_in(const gk::detail::pass_outline& outline, const Problem& p) const {
    const auto note = [&](const gk::detail::engine_choice& choice,
                          const gk::detail::work_counts& work, double cycles) {
      found.proposals.push_back({choice, work, cycles});
    };
    const gk::detail::choice_observer observer = note;
    gk::detail::choose<S, arch>(outline, p.algorithm, &observer);
    for (const std::size_t number : asked.timed) {
      proposal& timed = found.proposals.at(number);
      timed.seconds = seconds(p, timed.choice);
    }
    if (asked.timed.empty()) return;
    volatile gk::detail::engine_kind kept{};
    found.choice_seconds =
        least_seconds([&] { kept = gk::detail::choose<S, arch>(outline, p.algorithm).kind; });
  }

  double seconds(const data_problem& p, const gk::detail::engine_choice& choice) const {
    gk::detail::aligned_buffer<S> packed;
    if (asked.planned) {
      const gk::cpu alone{.threads = 1};
      gk::detail::with_data_pass<arch>(alone, p, choice, [&](const gk::detail::data_pass<S>& pass) {
        packed = gk::detail::allocate_scratch<S>(static_cast<std::size_t>(pass.packed_size));
        pack_weights(p.operation, alone, pass, packed.get());
      });
    }
    return seconds([&](const gk::cpu& on) { run_with<arch>(on, p, choice, packed.get()); });
  }

  double seconds(const weight_problem& p, const gk::detail::engine_choice& choice) const {
    return seconds([&](const gk::cpu& on) {
      run(on, gk::detail::engine_trial<weight_problem>{p, choice});
    });
  }

  /// A planned call also has its workspace ready.
  double seconds(const std::function<void(const gk::cpu&)>& call) const {
    static std::vector<std::byte> memory;
    gk::cpu on{.threads = 1};
    if (asked.planned) {
      memory.resize(std::max(memory.size(), gk::workspace_size(on, call)));
      on.workspace = memory;
    }
    return least_seconds([&] { call(on); });
  }

  const request& asked;
  answer& found;
};

template <class T>
answer serve(const request& asked) {
  // The output has a pool of its own, so that the inputs stay random.
  static struct { tensor_pool<T> x, w, y, output; } pools;
  const layer& l = asked.geometry;
  const auto view = [&](tensor_pool<T>& pool, const gk::shape& sizes, pass writer) {
    return (asked.which == writer ? pools.output : pool)
        .view(sizes, writer == pass::dw ? asked.weight_order : asked.order, !asked.timed.empty());
  };
  const gk::view<T> x = view(pools.x, l.x, pass::dx);
  const gk::view<T> w = view(pools.w, l.w, pass::dw);
  const gk::view<T> y = view(pools.y, l.y, pass::forward);

  using gk::detail::layer_kind;
  const gk::detail::conv_call call{"tune",
                                   l.transposed ? layer_kind::transposed : layer_kind::plain};
  answer found;
  found.winograd_lead = gk::detail::tuning_for<gk::detail::native_arch>().margins.winograd_lead;
  const pass_timer<T> timer{asked, found};
  if (asked.which == pass::forward)
    timer(gk::detail::describe_forward<T>(call, x, w, y, l.params()));
  if (asked.which == pass::dx)
    timer(gk::detail::describe_backward_input<T>(call, y, w, x, l.params()));
  if (asked.which == pass::dw)
    timer(gk::detail::describe_backward_weight<T>(call, y, x, w, l.params()));
  return found;
}

}  // namespace bench
