// The operations on several matrices, whose backward gives a gradient for each.
#include <array>
#include <string>
#include <utility>

#include "spd.hpp"

namespace gradkern::python {
namespace {

/// A family's result: its shape from those of the inputs, and the axes of each entry of a batch.
template <class ShapeOf>
struct result_form {
  ShapeOf shape_of;
  int entry_rank;
};

template <class ShapeOf>
result_form<ShapeOf> form(ShapeOf shape_of, int entry_rank) {
  return {shape_of, entry_rank};
}

/// Which of `spd_params` a family takes. One that tests no value never waits for a GPU.
enum class takes { all, no_metric, symmetrize, none };

template <takes Rule, class Function, class... Views>
void launch_on(call& c, const shape& batch, const Function& function, const Views&... views) {
  if constexpr (Rule == takes::all || Rule == takes::no_metric) {
    spd_params chosen;
    if (Rule == takes::all) chosen.metric = read_metric(c);
    launch_spd(
        c, batch,
        [&](const target& on, const spd_params& params) { function(on, views..., params); },
        chosen);
  } else if constexpr (Rule == takes::symmetrize) {
    spd_params params;
    params.symmetrize = c.flag("symmetrize");
    launch(c, [&](const target& on) { function(on, views..., params); });
  } else {
    launch(c, [&](const target& on) { function(on, views...); });
  }
}

template <takes Rule, class ShapeOf, class Forward, class Backward, std::size_t N>
struct call_pair {
  template <class T, std::size_t... I>
  void run_forward(call& c, arrays<T> typed, std::index_sequence<I...> /*each*/) const {
    const std::array<view<const T>, N> x{typed.input(names[I])...};
    const view<T> y = typed.output(result.shape_of(x[I].sizes()...));
    launch_on<Rule>(c, leading(y.sizes(), result.entry_rank), forward, x[I]..., y);
  }

  template <class T, std::size_t... I>
  void run_backward(call& c, arrays<T> typed, std::index_sequence<I...> /*each*/) const {
    const view<const T> dy = typed.input("dy");
    const std::array<view<const T>, N> x{typed.input(names[I])...};
    const shape batch = leading(result.shape_of(x[I].sizes()...), result.entry_rank);
    const std::array<optional_view<T>, N> dx{typed.optional_output(x[I].sizes())...};
    launch_on<Rule>(c, batch, backward, dy, x[I]..., dx[I]...);
  }

  std::array<const char*, N> names;
  result_form<ShapeOf> result;
  Forward forward;
  Backward backward;
};

template <takes Rule, class ShapeOf, class Forward, class Backward, class... Names>
void add_family(operation_table& table, const std::string& name, result_form<ShapeOf> result,
                Forward forward, Backward backward, Names... names) {
  using each = std::index_sequence_for<Names...>;
  const call_pair<Rule, ShapeOf, Forward, Backward, sizeof...(Names)> calls{
      {names...}, result, forward, backward};
  table[name] =
      for_spd_dtypes([calls](call& c, auto typed) { calls.run_forward(c, typed, each()); });
  table[name + "_backward"] =
      for_spd_dtypes([calls](call& c, auto typed) { calls.run_backward(c, typed, each()); });
}

template <class T>
scalar_input<T> read_position(call& c, arrays<T> typed) {
  if (c.given("t") == kind::array) return typed.input("t");
  return c.number("t");
}

void add_geodesic(operation_table& table) {
  table["geodesic"] = for_spd_dtypes([](call& c, auto typed) {
    const auto start = typed.input("start");
    const auto end = typed.input("end");
    const auto t = read_position(c, typed);
    const shape t_sizes = t.numbers ? t.numbers->sizes() : shape();
    const auto y = typed.output(geodesic_shape(start.sizes(), end.sizes(), t_sizes));
    launch_on<takes::all>(c, leading(y.sizes(), 2), GRADKERN_LIFT(geodesic), start, end, t, y);
  });

  table["geodesic_backward"] = for_spd_dtypes([](call& c, auto typed) {
    const auto dy = typed.input("dy");
    const auto start = typed.input("start");
    const auto end = typed.input("end");
    const auto t = read_position(c, typed);
    const shape t_sizes = t.numbers ? t.numbers->sizes() : shape();
    const shape batch = leading(geodesic_shape(start.sizes(), end.sizes(), t_sizes), 2);
    const auto dstart = typed.optional_output(start.sizes());
    const auto dend = typed.optional_output(end.sizes());
    const auto dt = typed.optional_output(t_sizes);
    launch_on<takes::all>(c, batch, GRADKERN_LIFT(geodesic_backward), dy, start, end, t, dstart,
                          dend, dt);
  });
}

}  // namespace

#define GRADKERN_ADD_FAMILY(name, rule, result, ...)                 \
  add_family<takes::rule>(table, #name, result, GRADKERN_LIFT(name), \
                          GRADKERN_LIFT(name##_backward), __VA_ARGS__)

void add_geometry(operation_table& table) {
  const auto matrix = form([](const auto&... x) { return spd_broadcast_shape({x...}); }, 2);
  const auto mapped = form(GRADKERN_LIFT(bimap_shape), 2);
  const auto vector = form(GRADKERN_LIFT(tangent_space_shape), 1);
  const auto unpacked = form(GRADKERN_LIFT(untangent_space_shape), 2);
  const auto distance = form(GRADKERN_LIFT(spd_distance_shape), 0);
  const auto pairs = form(GRADKERN_LIFT(spd_pairwise_distance_shape), 0);
  const auto frame = form(GRADKERN_LIFT(stiefel_shape), 2);
  GRADKERN_ADD_FAMILY(bimap, symmetrize, mapped, "x", "w");
  GRADKERN_ADD_FAMILY(spd_batch_norm, no_metric, matrix, "x", "mean", "bias");
  GRADKERN_ADD_FAMILY(log_map, all, matrix, "base", "x");
  GRADKERN_ADD_FAMILY(exp_map, all, matrix, "base", "v");
  GRADKERN_ADD_FAMILY(parallel_transport, no_metric, matrix, "start", "end", "v");
  GRADKERN_ADD_FAMILY(tangent_space, all, vector, "base", "x");
  GRADKERN_ADD_FAMILY(untangent_space, all, unpacked, "base", "v");
  GRADKERN_ADD_FAMILY(spd_distance, all, distance, "a", "b");
  GRADKERN_ADD_FAMILY(spd_squared_distance, all, distance, "a", "b");
  GRADKERN_ADD_FAMILY(log_euclidean_distance, no_metric, distance, "a", "b");
  GRADKERN_ADD_FAMILY(spd_pairwise_distance, all, pairs, "a", "b");
  GRADKERN_ADD_FAMILY(spd_pairwise_squared_distance, all, pairs, "a", "b");
  GRADKERN_ADD_FAMILY(stiefel_project, none, frame, "w", "g");
  GRADKERN_ADD_FAMILY(stiefel_retract, no_metric, frame, "w", "v");
  add_geodesic(table);
}

}  // namespace gradkern::python
