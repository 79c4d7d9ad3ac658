#include "support/onednn.hpp"

#include <numeric>

namespace bench::onednn {
namespace {

using tag = memory::format_tag;

constexpr double infinity = std::numeric_limits<double>::infinity();

dnnl::stream& stream() {
  static dnnl::stream queue(engine());
  return queue;
}

/// `middle` between the reorders that `way` needs for tensors in `order`.
std::vector<task> steps_in(gk::layout order, const route& way, const task& middle) {
  const auto differs = [&](const port& p) {
    return p.inside.get_desc() != p.home->plain(order).get_desc();
  };
  std::vector<task> steps;
  for (const port& p : way.inputs) {
    if (differs(p)) steps.push_back(reorder(p.home->plain(order), p.inside));
  }
  steps.push_back(middle);
  for (const port& p : way.outputs) {
    if (differs(p)) steps.push_back(reorder(p.inside, p.home->plain(order)));
  }
  return steps;
}

/// The least of a few calls. A slow task gets fewer, since it varies less. So does one that is far
/// behind its `rival`, unless it is so quick that a cold start could explain that.
double trial_seconds(const task& run, double rival = infinity) {
  double best = seconds_of(run);
  double spent = best;
  for (int calls = 1; calls < 10 && spent < (calls == 1 && best < 2 * rival ? 0.1 : 0.015);
       ++calls) {
    const double seconds = seconds_of(run);
    best = std::min(best, seconds);
    spent += seconds;
  }
  return best;
}

/// Like `writes`, for a result that may lie in a layout of oneDNN's.
check writes_through(const port& out, gk::layout order, const operand& expected) {
  const check plain = writes(out.home->values()[order], expected[order]);
  return [=](const task& run) {
    return plain([&] {
      reorder(out.home->plain(order), out.inside)();
      run();
      reorder(out.inside, out.home->plain(order))();
    });
  };
}

/// The indices of the times, from the least.
std::vector<std::size_t> ranks_of(const std::vector<double>& seconds) {
  std::vector<std::size_t> ranks(seconds.size());
  std::iota(ranks.begin(), ranks.end(), 0);
  std::sort(ranks.begin(), ranks.end(), [&](auto a, auto b) { return seconds[a] < seconds[b]; });
  return ranks;
}

/// The route that is fastest with its reorders for `order`. `alone` has the times without them.
std::size_t fastest_in(gk::layout order, const std::vector<route>& routes,
                       const std::vector<double>& alone) {
  std::size_t fastest = 0;
  double least = infinity;
  for (const std::size_t i : ranks_of(alone)) {
    if (alone[i] >= least) break;
    const double seconds = alone[i] + trial_seconds(in_turn(steps_in(order, routes[i], [] {})));
    if (seconds < least) fastest = i;
    least = std::min(least, seconds);
  }
  return fastest;
}

}  // namespace

const dnnl::engine& engine() {
  static const dnnl::engine cpu(dnnl::engine::kind::cpu, 0);
  return cpu;
}

memory::dims dims_of(const gk::shape& values) {
  return {values.begin(), values.end()};
}

memory::desc describe(const gk::view<float>& plain) {
  return {dims_of(plain.sizes()), memory::data_type::f32, dims_of(plain.strides())};
}

std::vector<memory::desc> activation_layouts(const gk::shape& sizes) {
  constexpr tag by_rank[3][5] = {{tag::any, tag::nwc, tag::nCw16c, tag::nCw8c, tag::ncw},
                                 {tag::any, tag::nhwc, tag::nChw16c, tag::nChw8c, tag::nchw},
                                 {tag::any, tag::ndhwc, tag::nCdhw16c, tag::nCdhw8c, tag::ncdhw}};
  std::vector<memory::desc> choices;
  for (const tag format : by_rank[sizes.rank() - 3]) {
    choices.emplace_back(dims_of(sizes), memory::data_type::f32, format);
  }
  return choices;
}

tensor::tensor(const operand& values, const describer& descriptor) : values_(&values) {
  for (std::size_t i = 0; i < layouts.size(); ++i) {
    plain_[i] = memory(descriptor(values[layouts[i]]), engine(), values[layouts[i]].data());
  }
}

memory tensor::in(const memory::desc& wanted) {
  for (const memory& copy : copies_) {
    if (copy.get_desc() == wanted) return copy;
  }
  memory copy(wanted, engine());
  reorder(plain_[0], copy)();
  copies_.push_back(copy);
  return copy;
}

task call(const dnnl::primitive& primitive, const std::unordered_map<int, memory>& arguments) {
  return [primitive, arguments] {
    primitive.execute(stream(), arguments);
    stream().wait();
  };
}

task reorder(const memory& from, const memory& to) {
  return call(dnnl::reorder(from, to), {{DNNL_ARG_FROM, from}, {DNNL_ARG_TO, to}});
}

task in_turn(const std::vector<task>& steps) {
  return [steps] {
    for (const task& step : steps) step();
  };
}

bool is_reference(const dnnl::primitive_desc& primitive) {
  return std::string(primitive.impl_info_str()).find("ref:") != std::string::npos;
}

operand output_of(const route& way) {
  const port& out = way.outputs.back();
  way.run();
  for (const gk::layout order : layouts) reorder(out.inside, out.home->plain(order))();
  return out.home->values();
}

void enter_fastest(const std::vector<route>& routes, const operand& expected, bool quick,
                   std::vector<contender>& contenders) {
  std::vector<double> alone;
  double least = infinity;
  for (const route& way : routes) {
    least = std::min(least, alone.emplace_back(trial_seconds(way.run, least)));
    if (quick && alone.back() > 0.5) break;
  }
  const auto enter = [&](side team, const route& way, gk::layout order, const task& run) {
    contenders.push_back(
        {team, order, way.method, run, writes_through(way.outputs.back(), order, expected)});
  };

  std::vector<bool> entered_alone(alone.size());
  for (const gk::layout order : layouts) {
    const std::size_t i = fastest_in(order, routes, alone);
    const std::vector<task> steps = steps_in(order, routes[i], routes[i].run);
    enter(side::peer, routes[i], order, in_turn(steps));
    if (steps.size() == 1) entered_alone[i] = true;
  }
  std::vector<std::size_t> finalists = ranks_of(alone);
  finalists.resize(!quick && alone.size() > 1 && alone[finalists[1]] < 1.25 * least ? 2 : 1);
  for (const std::size_t i : finalists) {
    if (!entered_alone[i]) enter(side::peer_own, routes[i], gk::channels_last, routes[i].run);
  }
}

}  // namespace bench::onednn
