// The SPD family beside an OpenMP loop over Eigen.
#include <array>

#include "spd/job.hpp"
#include "support/rows.hpp"
#include "support/suite.hpp"

namespace bench {
namespace {

/// A check that erases the outputs, runs, and then asks `error`.
check after_erasing(spd_job& job, const std::function<double()>& error) {
  return [&job, error](const task& run) {
    for (auto* output : {&job.values, &job.vectors, &job.y, &job.dx, &job.mean}) {
      std::fill(output->begin(), output->end(), std::numeric_limits<double>::quiet_NaN());
    }
    run();
    return error();
  };
}

/// Eigenvectors are unique only up to sign, and the mean only to its tolerance, so those two are
/// checked against their definitions.
check check_of(spd_job& job) {
  if (job.which == spd_pass::eigh)
    return after_erasing(job, [&] { return decomposition_error(job); });
  if (job.which == spd_pass::karcher_mean)
    return after_erasing(job, [&] { return mean_residual(job); });
  eigen_loop(job, false)();
  return after_erasing(job, [&job, y = job.y, dx = job.dx] {
    return relative_error(job.y, y) + relative_error(job.dx, dx);
  });
}

/// 9n³ is the textbook count for a symmetric eigenproblem with its vectors. `logm` adds five
/// products, three of them with symmetric results. The mean decomposes each matrix at least once.
contest work_of(const spd_job& job) {
  const double cubes = 2 * static_cast<double>(job.x.size() * job.x.size(1));  // 2 for f64
  const index_t bytes = job.x.size() * index_t{sizeof(double)};
  if (job.which == spd_pass::eigh) return {{}, 1e-12, 9 * cubes, bytes, bytes};
  if (job.which == spd_pass::logm) return {{}, 1e-10, 16 * cubes, 2 * bytes, 2 * bytes};
  return {{}, 1.001e-8, 9 * cubes, bytes, bytes / job.x.size(0)};
}

void stage(index_t batch, index_t n, spd_pass which, const options& given, const referee& judge) {
  spd_job job(batch, n, which);
  const check error = check_of(job);
  contest held = work_of(job);
  enter_ours(job, error, given, held.contenders);
  const auto enter_eigen = [&](side team, bool fixed_size) {
    held.contenders.push_back(
        {team, gk::channels_first, "Eigen loop", eigen_loop(job, fixed_size), error});
  };
  if (which != spd_pass::karcher_mean) {
    enter_eigen(side::peer, false);
    if (n == 3) enter_eigen(side::yardstick, true);
  }
  judge(held);
}

bool run(const options& given) {
  constexpr std::array passes{std::pair{spd_pass::eigh, "eigh"}, std::pair{spd_pass::logm, "logm"},
                              std::pair{spd_pass::karcher_mean, "karcher_mean"}};
  suite all(given);
  for (const row& r : read_rows(given.rows)) {
    const index_t batch = r.number("batch");
    const index_t n = r.number("n");
    for (const auto& named : passes) {
      all.add(r.text("name"), named.second, "",
              [=](const referee& judge) { stage(batch, n, named.first, given, judge); });
    }
  }
  std::vector<column> columns = plain_columns("Eigen");
  columns.push_back(
      {"Eigen's Matrix3d", [](const result& r) { return r.best({side::yardstick}).ms; }});
  return all.run("SPD matrices, f64", columns);
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) {
  return bench::run_program(argc, argv, "spd", bench::run);
}
