// eigh beside cuSOLVER, and the times of logm and the Karcher mean.
#include <map>

#include "cuda/spd/job.hpp"
#include "cuda/support/suite.hpp"

namespace bench::gpu {
namespace {

const std::pair<solver, std::string> solvers[]{
    {solver::syevj, "syevjBatched"}, {solver::xsyev, "XsyevBatched"}, {solver::syevd, "syevd"}};

/// Leaves out the solvers that would take seconds, and lose.
bool competes(solver which, const gk::shape& sizes) {
  if (which == solver::syevj) return sizes[1] <= 512;
  return which == solver::xsyev || sizes[0] <= 16;
}

gk::view<double> transposed(const gk::view<double>& a) {
  return {a.data(), a.sizes(), {a.stride(0), a.stride(2), a.stride(1)}};
}

/// f(X), by way of cuSOLVER.
array function_of(const array& x, weight f) {
  const array values({x.sizes[0], x.sizes[1]}, dtype::f64);
  const array vectors(x.sizes, dtype::f64);
  cusolver_eigh(x.sizes[1] <= 32 ? solver::syevj : solver::xsyev, x, values, vectors)();
  const gk::view<double> u = transposed(vectors.as<double>());
  return product(u, u, f, values.as<double>().data());
}

/// Eigenvectors are unique only up to sign, so U diag(λ) Uᵀ is held to X, and U Uᵀ to I.
check decomposes(const spd_job& job, const gk::view<double>& u) {
  return [=](const task& run) {
    job.values.poison();
    job.matrices.poison();
    run();
    return relative_error(product(u, u, weight::value, job.values.as<double>().data()), job.x) +
           relative_error(product(u, u), identities(u.size(0), u.size(1)));
  };
}

/// The norm of the mean of logm(M^-½ Xᵢ M^-½), which vanishes at the Karcher mean M.
double mean_residual(const spd_job& job) {
  const array root = function_of(job.mean, weight::inverse_root);
  const array half = product(root.as<double>(), job.x.as<double>());
  const array logs = function_of(product(half.as<double>(), root.as<double>()), weight::log);
  std::vector<double> all(logs.bytes() / sizeof(double));
  download(all.data(), logs.data(), logs.bytes());
  std::vector<double> sum(job.mean.bytes() / sizeof(double));
  for (std::size_t i = 0; i < all.size(); ++i) sum[i % sum.size()] += all[i];
  double squares = 0;
  for (const double cell : sum) squares += cell * cell;
  return std::sqrt(squares) / static_cast<double>(job.x.sizes[0]);
}

void enter_solvers(const spd_job& job, const std::string& name, suite& all, contest& held) {
  const check error = decomposes(job, transposed(job.matrices.as<double>()));
  for (const auto& [which, method] : solvers) {
    if (!competes(which, job.x.sizes)) continue;
    try {
      const task run = cusolver_eigh(which, job.x, job.values, job.matrices);
      const double found = error(run);
      if (!(found <= held.tolerance)) {
        throw std::runtime_error(gk::detail::message("its relative error is ", found));
      }
      held.contenders.push_back({side::peer, gk::channels_first, method, run, error});
    } catch (const std::runtime_error& failure) {
      all.note(gk::detail::message(method, " fails on ", name, ": ", failure.what(), "."));
    }
  }
}

contest stage(const row& r, spd_pass which, suite& all) {
  const index_t batch = r.number("batch");
  const index_t n = r.number("n");
  const array a = random({batch, n, 2 * n + 4}, dtype::f64, 1);
  const spd_job job{which,
                    product(a.as<double>(), a.as<double>()),
                    {{batch, n}, dtype::f64},
                    {{batch, n, n}, dtype::f64},
                    {{1, n, n}, dtype::f64}};
  contest held{.tolerance = 1e-11, .bytes = 2 * job.x.bytes(), .synchronises = true};
  if (which == spd_pass::eigh) {
    enter_ours(job, decomposes(job, job.matrices.as<double>()), held.contenders);
    if (!all.given.ours_only) enter_solvers(job, r.text("name"), all, held);
  } else if (which == spd_pass::logm) {
    enter_ours(job, writes(job.matrices, function_of(job.x, weight::log)), held.contenders);
  } else {
    held.tolerance = 1.001e-8;
    const check error = [job](const task& run) {
      job.mean.poison();
      run();
      return mean_residual(job);
    };
    enter_ours(job, error, held.contenders);
  }
  return held;
}

}  // namespace

void run_spd(suite& all) {
  constexpr std::array passes{std::pair{spd_pass::eigh, "eigh"}, std::pair{spd_pass::logm, "logm"},
                              std::pair{spd_pass::karcher_mean, "karcher_mean"}};
  const std::map<index_t, double> wanted_by_size{{3, 20}, {8, 4},  {22, 2},
                                                 {64, 1}, {93, 1}, {512, 0.5}};
  std::vector<target> targets;
  std::vector<row> rows = all.rows("spd");
  for (const row& large : all.further_rows("gpu_spd_large")) rows.push_back(large);
  for (const row& r : rows) {
    for (const auto& named : passes) {
      if (named.first == spd_pass::karcher_mean && r.number("batch") == 1) continue;
      all.hold(r, named.second, "", [&] { return stage(r, named.first, all); });
    }
    const auto wanted = wanted_by_size.find(r.number("n"));
    if (wanted == wanted_by_size.end()) continue;
    targets.push_back({"eigh at n = " + r.text("n") + ", over cuSOLVER",
                       [name = r.text("name")](const result& held) { return held.row == name; },
                       over_peer, 0, wanted->second});
  }
  std::vector<column> columns{
      {"ours", [](const result& r) { return r.ours().ms; }},
      {"one-shot", [](const result& r) { return r.best({side::one_shot}).ms; }}};
  for (const auto& named : solvers) {
    columns.push_back(
        {named.second, [&](const result& r) { return ms_of_method(r, named.second); }});
  }
  columns.push_back({"ratio", over_peer, goal::high});
  all.print("SPD matrices, f64", columns, targets);
}

}  // namespace bench::gpu
