// Covariances and means.
#include <string>

#include "spd.hpp"

namespace gradkern::python {
namespace {

shrinkage_target read_target(call& c) {
  if (!c.has("target")) return shrinkage_target::identity;
  return static_cast<shrinkage_target>(c.choice("target", {"identity", "diagonal"}));
}

covariance_params read_covariance_params(call& c) {
  covariance_params params;
  if (c.given("shrinkage") == kind::word) {
    params.shrinkage =
        static_cast<shrinkage_estimator>(c.choice("shrinkage", {"ledoit_wolf", "oas"}));
  } else {
    read(c, "shrinkage", params.shrinkage);
  }
  params.target = read_target(c);
  params.assume_centered = c.flag("assume_centered");
  params.unbiased = c.flag("unbiased");
  return params;
}

void add_covariance(operation_table& table) {
  table["covariance"] = for_spd_dtypes([](call& c, auto typed) {
    const auto x = typed.input("x");
    const shape batch = leading(x.sizes(), 2);
    const auto y = typed.output(covariance_shape(x.sizes()));
    const auto amounts = typed.optional_output(batch);
    const auto body = [&](const target& on, const covariance_params& params) {
      amounts ? covariance(on, x, y, *amounts, params) : covariance(on, x, y, params);
    };
    launch_spd(c, batch, body, read_covariance_params(c));
  });

  table["covariance_backward"] = for_spd_dtypes([](call& c, auto typed) {
    const auto dy = typed.input("dy");
    const auto x = typed.input("x");
    const auto dx = typed.output(x.sizes());
    const auto body = [&](const target& on, const covariance_params& params) {
      covariance_backward(on, dy, x, dx, params);
    };
    launch_spd(c, leading(x.sizes(), 2), body, read_covariance_params(c));
  });
}

void add_weighted_covariance(operation_table& table) {
  table["weighted_covariance"] = for_spd_dtypes([](call& c, auto typed) {
    const auto x = typed.input("x");
    const auto weights = typed.input("weights");
    const shape batch = leading(x.sizes(), 2);
    const auto y = typed.output(covariance_shape(x.sizes()));
    const auto amounts = typed.optional_output(batch);
    const auto body = [&](const target& on, const covariance_params& params) {
      amounts ? weighted_covariance(on, x, weights, y, *amounts, params)
              : weighted_covariance(on, x, weights, y, params);
    };
    launch_spd(c, batch, body, read_covariance_params(c));
  });

  table["weighted_covariance_backward"] = for_spd_dtypes([](call& c, auto typed) {
    const auto dy = typed.input("dy");
    const auto x = typed.input("x");
    const auto weights = typed.input("weights");
    const shape batch = leading(covariance_shape(x.sizes()), 2);
    const auto dx = typed.optional_output(x.sizes());
    const auto dweights = typed.optional_output(detail::spd::joined(batch, {x.size(-1)}));
    const auto body = [&](const target& on, const covariance_params& params) {
      weighted_covariance_backward(on, dy, x, weights, dx, dweights, params);
    };
    launch_spd(c, batch, body, read_covariance_params(c));
  });
}

shrink_params read_shrink_params(call& c) {
  return {.target = read_target(c), .symmetrize = c.flag("symmetrize")};
}

void add_shrink(operation_table& table) {
  table["shrink"] = for_spd_dtypes([](call& c, auto typed) {
    const auto x = typed.input("x");
    const auto amount = read_scalar(c, typed, "amount");
    const auto y = typed.output(shrink_shape(x.sizes(), sizes_of(amount)));
    const auto body = [&](const target& on, const shrink_params& params) {
      shrink(on, x, amount, y, params);
    };
    launch_spd(c, leading(y.sizes(), 2), body, read_shrink_params(c));
  });

  table["shrink_backward"] = for_spd_dtypes([](call& c, auto typed) {
    const auto dy = typed.input("dy");
    const auto x = typed.input("x");
    const auto amount = read_scalar(c, typed, "amount");
    const shape batch = leading(shrink_shape(x.sizes(), sizes_of(amount)), 2);
    const auto dx = typed.optional_output(x.sizes());
    const auto damount = typed.optional_output(sizes_of(amount));
    const auto body = [&](const target& on, const shrink_params& params) {
      shrink_backward(on, dy, x, amount, dx, damount, params);
    };
    launch_spd(c, batch, body, read_shrink_params(c));
  });
}

/// The matrices that a mean is taken of.
template <class T>
struct samples {
  explicit samples(arrays<T> typed)
      : x(typed.input("x")),
        weights(typed.optional_input("weights")),
        mean_sizes(weights ? karcher_mean_shape(x.sizes(), weights->sizes())
                           : karcher_mean_shape(x.sizes())),
        batch(leading(mean_sizes, 2)) {
    batch.push_back(x.size(-3));
  }

  template <class Function, class Params>
  auto average(const Function& function, const target& on, const view<T>& mean,
               const Params& params) const {
    return weights ? function(on, x, *weights, mean, params) : function(on, x, mean, params);
  }

  view<const T> x;
  optional_view<const T> weights;
  shape mean_sizes;
  shape batch;
};

template <class T, class Mean>
void run_iterated_mean(call& c, arrays<T> typed, const Mean& function, spd_metric metric) {
  const samples<T> given(typed);
  mean_params limits;
  limits.metric = metric;
  if (c.has("max_iterations")) limits.max_iterations = c.integer("max_iterations");
  read(c, "tolerance", limits.tolerance);
  if (c.has("initial")) limits.initial = typed.input("initial");
  const view<T> mean = typed.output(given.mean_sizes);
  mean_result convergence;
  const auto body = [&](const target& on, const mean_params& params) {
    convergence = given.average(function, on, mean, params);
  };
  launch_spd(c, given.batch, body, limits);
  c.reply(convergence);
}

template <class T>
void run_log_euclidean_mean(call& c, arrays<T> typed) {
  const samples<T> given(typed);
  const view<T> mean = typed.output(given.mean_sizes);
  launch_spd(c, given.batch, [&](const target& on, const spd_params& params) {
    given.average(GRADKERN_LIFT(log_euclidean_mean), on, mean, params);
  });
}

template <class T, class Backward>
void run_mean_backward(call& c, arrays<T> typed, const Backward& backward,
                       spd_metric metric = spd_metric::riemann) {
  const view<const T> dmean = typed.input("dmean");
  const samples<T> given(typed);
  const view<const T> mean = typed.input("mean");
  const optional_view<T> dx = typed.optional_output(given.x.sizes());
  optional_view<T> dweights;
  if (given.weights) dweights = typed.optional_output(given.weights->sizes());
  launch_spd(
      c, given.batch,
      [&](const target& on, const spd_params& params) {
        if (given.weights) {
          backward(on, dmean, given.x, *given.weights, mean, dx, dweights, params);
        } else {
          backward(on, dmean, given.x, mean, dx.value(), params);
        }
      },
      spd_params{.metric = metric});
}

template <class Backward>
operation mean_backward(Backward backward) {
  return for_spd_dtypes([=](call& c, auto typed) { run_mean_backward(c, typed, backward); });
}

template <class T>
void run_shared_subspace(call& c, arrays<T> typed) {
  const samples<T> given(typed);
  subspace_params chosen{.symmetrize = c.flag("symmetrize")};
  read(c, "tolerance", chosen.tolerance);
  if (given.batch.rank() > 1) {
    detail::refuse(c.operation(), "it takes one set, so x must be [B, n, n] and weights [B]");
  }
  const view<T> basis = typed.output(given.mean_sizes);
  const view<T> rank = typed.output(shape());
  const auto body = [&](const target& on, const subspace_params& params) {
    given.weights ? shared_subspace(on, given.x, *given.weights, basis, rank, params)
                  : shared_subspace(on, given.x, basis, rank, params);
  };
  launch_spd(c, given.batch, body, chosen);
}

}  // namespace

void add_statistics(operation_table& table) {
  add_covariance(table);
  add_weighted_covariance(table);
  add_shrink(table);
  table["shared_subspace"] =
      for_spd_dtypes([](call& c, auto typed) { run_shared_subspace(c, typed); });
  table["karcher_mean"] = for_spd_dtypes([](call& c, auto typed) {
    run_iterated_mean(c, typed, GRADKERN_LIFT(karcher_mean), spd_metric::riemann);
  });
  table["spd_mean"] = for_spd_dtypes([](call& c, auto typed) {
    run_iterated_mean(c, typed, GRADKERN_LIFT(spd_mean), read_metric(c));
  });
  table["spd_mean_backward"] = for_spd_dtypes([](call& c, auto typed) {
    run_mean_backward(c, typed, GRADKERN_LIFT(spd_mean_backward), read_metric(c));
  });
  table["log_euclidean_mean"] =
      for_spd_dtypes([](call& c, auto typed) { run_log_euclidean_mean(c, typed); });
  table["karcher_mean_backward"] = mean_backward(GRADKERN_LIFT(karcher_mean_backward));
  table["log_euclidean_mean_backward"] = mean_backward(GRADKERN_LIFT(log_euclidean_mean_backward));
}

}  // namespace gradkern::python
