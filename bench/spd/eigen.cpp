// What is computed with Eigen alone: the data, the peer's loop, and the checks.
#include <random>

#include <Eigen/Eigenvalues>

#include "spd/job.hpp"

namespace bench {
namespace {

template <int N>
using row_major = Eigen::Matrix<double, N, N, Eigen::RowMajor>;

template <int N = Eigen::Dynamic>
Eigen::Map<row_major<N>> matrix_at(const gk::view<double>& batch, index_t i) {
  const index_t n = batch.size(-1);
  return {batch.data() + i * n * n, n, n};
}

template <int N = Eigen::Dynamic>
Eigen::Map<Eigen::Vector<double, N>> vector_at(const gk::view<double>& batch, index_t i) {
  return {&batch(i, 0), batch.size(1)};
}

/// One thread's solver and temporaries, so that its own loop allocates nothing.
template <int N>
class worker {
 public:
  explicit worker(index_t n) : solver_(n), left_(n, n), middle_(n, n), logs_(n) {}

  void eigh(const spd_job& job, index_t i) {
    solver_.compute(matrix_at<N>(job.x, i));
    vector_at<N>(job.values, i) = solver_.eigenvalues();
    matrix_at<N>(job.vectors, i) = solver_.eigenvectors();
  }

  void logm(const spd_job& job, index_t i) {
    solver_.compute(matrix_at<N>(job.x, i));
    const auto& u = solver_.eigenvectors();
    logs_ = solver_.eigenvalues().array().log();
    left_.noalias() = u * logs_.asDiagonal();
    matrix_at<N>(job.y, i).noalias() = left_ * u.transpose();

    const auto dy = matrix_at<N>(job.dy, i);
    middle_ = (dy + dy.transpose()) / 2;
    left_.noalias() = middle_ * u;
    middle_.noalias() = u.transpose() * left_;
    scale_by_divided_differences();
    left_.noalias() = u * middle_;
    matrix_at<N>(job.dx, i).noalias() = left_ * u.transpose();
  }

 private:
  // The textbook quotient. It is cheaper than a form that stays accurate near a tie.
  void scale_by_divided_differences() {
    const auto& values = solver_.eigenvalues();
    for (index_t b = 0; b < values.size(); ++b) {
      for (index_t a = 0; a < values.size(); ++a) {
        const double gap = values[a] - values[b];
        middle_(a, b) *= gap == 0 ? 1 / values[a] : (logs_[a] - logs_[b]) / gap;
      }
    }
  }

  Eigen::SelfAdjointEigenSolver<Eigen::Matrix<double, N, N>> solver_;
  Eigen::Matrix<double, N, N> left_, middle_;
  Eigen::Vector<double, N> logs_;
};

template <int N>
void loop(const spd_job& job) {
#pragma omp parallel
  {
    worker<N> mine(job.x.size(1));
#pragma omp for
    for (index_t i = 0; i < job.x.size(0); ++i) {
      if (job.which == spd_pass::eigh) mine.eigh(job, i);
      if (job.which == spd_pass::logm) mine.logm(job, i);
    }
  }
}

}  // namespace

spd_job::spd_job(index_t batch, index_t n, spd_pass pass)
    : which(pass),
      x({batch, n, n}),
      dy(x),
      values({batch, n}),
      vectors(x),
      y(x),
      dx(x),
      mean({n, n}) {
  std::mt19937_64 random(1);
  std::normal_distribution<double> normal;
  Eigen::MatrixXd samples(n, 2 * n + 4);
  for (index_t i = 0; i < batch; ++i) {
    for (double& sample : samples.reshaped()) sample = normal(random);
    matrix_at(x, i).noalias() = samples * samples.transpose();
  }
  for (double& gradient : dy) gradient = normal(random);
}

task eigen_loop(const spd_job& job, bool fixed_size) {
  return [&job, fixed_size] { fixed_size ? loop<3>(job) : loop<Eigen::Dynamic>(job); };
}

double decomposition_error(const spd_job& job) {
  const index_t n = job.x.size(1);
  double worst = 0;
  for (index_t i = 0; i < job.x.size(0); ++i) {
    const Eigen::MatrixXd u = matrix_at(job.vectors, i);
    const Eigen::MatrixXd scaled = u * vector_at(job.values, i).asDiagonal();
    const Eigen::MatrixXd x = matrix_at(job.x, i);
    const double residual = (scaled * u.transpose() - x).norm() / x.norm();
    const double skew = (u.transpose() * u - Eigen::MatrixXd::Identity(n, n)).norm();
    if (std::isnan(residual)) return residual;
    worst = std::max({worst, residual, skew});
  }
  return worst;
}

double mean_residual(const spd_job& job) {
  const index_t n = job.x.size(1);
  Eigen::SelfAdjointEigenSolver<Eigen::MatrixXd> solver(n);
  const Eigen::MatrixXd whiten = solver.compute(matrix_at(job.mean, 0)).operatorInverseSqrt();
  Eigen::MatrixXd sum = Eigen::MatrixXd::Zero(n, n);
  Eigen::MatrixXd whitened;
  for (index_t i = 0; i < job.x.size(0); ++i) {
    whitened = whiten * Eigen::MatrixXd(matrix_at(job.x, i)) * whiten;
    const Eigen::MatrixXd& u = solver.compute(whitened).eigenvectors();
    const Eigen::MatrixXd scaled = u * solver.eigenvalues().array().log().matrix().asDiagonal();
    sum.noalias() += scaled * u.transpose();
  }
  return sum.norm() / static_cast<double>(job.x.size(0));
}

}  // namespace bench
