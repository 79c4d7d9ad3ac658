// BiMap, batch norm, ReEig, LogEig and a linear layer, trained by Riemannian gradient descent.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <numeric>
#include <random>
#include <stdexcept>

#include "gradkern/softmax.hpp"
#include "gradkern/spd.hpp"
#include "riemann/classifiers.hpp"

namespace riemann {
namespace {

/// What the layers give for one batch, or the gradients of that.
struct activations {
  activations(index_t batch, index_t size, index_t classes)
      : mapped({batch, size, size}),
        normalised(mapped),
        rectified(mapped),
        features(mapped),
        scores({batch, classes}) {}

  tensor mapped, normalised, rectified, features, scores;
};

class spdnet {
 public:
  spdnet(const task& job, const spdnet_plan& plan)
      : job_(&job),
        size_(std::min(plan.size, job.train.size(-1))),
        rate_(plan.rate),
        w_({size_, job.train.size(-1)}),
        mean_({size_, size_}),
        bias_(mean_),
        head_({job.classes, size_ * size_}),
        offsets_({job.classes}) {
    std::mt19937_64 random(plan.seed);
    std::normal_distribution<double> normal;
    for (double& value : w_) value = normal(random);
    gk::stiefel_retract(on_, w_, tensor(w_.sizes()), w_);
    for (index_t i = 0; i < size_; ++i) bias_(i, i) = 1;
  }

  /// One step on all training trials. Returns the loss before it.
  double train() {
    const activations a = forward(job_->train, true);
    activations d(job_->train.size(0), size_, job_->classes);
    const double loss = cross_entropy(a.scores, d.scores);
    train_head(a, d);

    tensor dmean(mean_.sizes());
    tensor dbias(bias_.sizes());
    tensor dw(w_.sizes());
    tensor through_mean(a.mapped.sizes());
    gk::logeig_backward(on_, d.features, a.rectified, d.rectified);
    gk::reeig_backward(on_, d.rectified, a.normalised, d.normalised, {.eps = floor});
    gk::spd_batch_norm_backward(on_, d.normalised, a.mapped, mean_, bias_, d.mapped, dmean, dbias);
    gk::karcher_mean_backward(on_, dmean, a.mapped, mean_, through_mean);
    for (index_t i = 0; i < d.mapped.size(); ++i) d.mapped.data()[i] += through_mean.data()[i];
    gk::bimap_backward(on_, d.mapped, job_->train, w_, {}, dw);

    // Each parameter moves along its own manifold: w keeps orthonormal rows, and the bias stays
    // SPD.
    for (double& value : dw) value *= -rate_;
    gk::stiefel_project(on_, w_, dw, dw);
    gk::stiefel_retract(on_, w_, dw, w_);
    for (double& value : dbias) value *= -rate_;
    const tensor tangent(bias_.sizes());
    gk::bimap(on_, dbias, bias_, tangent);
    gk::exp_map(on_, tensor(bias_), tangent, bias_);
    return loss;
  }

  /// Batch norm takes its mean from the training trials, so no test trial bears on another.
  tensor test() {
    forward(job_->train, true);
    return forward(job_->test, false).scores;
  }

 private:
  // ReEig follows batch norm, so its floor is relative to the batch's mean and has no units.
  static constexpr double floor = 1e-2;

  activations forward(const tensor& x, bool find_mean) {
    activations a(x.size(0), size_, job_->classes);
    gk::bimap(on_, x, w_, a.mapped);
    if (find_mean) gk::karcher_mean(on_, a.mapped, mean_);
    gk::spd_batch_norm(on_, a.mapped, mean_, bias_, a.normalised);
    gk::reeig(on_, a.normalised, a.rectified, {.eps = floor});
    gk::logeig(on_, a.rectified, a.features);
    for (index_t i = 0; i < x.size(0); ++i) {
      const double* features = &a.features(i, 0, 0);
      for (index_t c = 0; c < job_->classes; ++c) {
        a.scores(i, c) =
            std::inner_product(features, features + head_.size(1), &head_(c, 0), offsets_(c));
      }
    }
    return a;
  }

  double cross_entropy(const tensor& scores, const tensor& dscores) const {
    const auto trials = static_cast<double>(job_->labels.size());
    gk::softmax(gk::reference{}, scores, dscores);
    double loss = 0;
    for (std::size_t i = 0; i < job_->labels.size(); ++i) {
      loss -= std::log(dscores(i, job_->labels[i])) / trials;
      dscores(i, job_->labels[i]) -= 1;
      for (index_t c = 0; c < job_->classes; ++c) dscores(i, c) /= trials;
    }
    return loss;
  }

  /// Finds the features' gradient, and then steps the linear layer.
  void train_head(const activations& a, const activations& d) {
    const tensor before = head_;
    for (index_t i = 0; i < a.scores.size(0); ++i) {
      for (index_t c = 0; c < job_->classes; ++c) {
        offsets_(c) -= rate_ * d.scores(i, c);
        for (index_t k = 0; k < head_.size(1); ++k) {
          (&d.features(i, 0, 0))[k] += d.scores(i, c) * before(c, k);
          head_(c, k) -= rate_ * d.scores(i, c) * (&a.features(i, 0, 0))[k];
        }
      }
    }
  }

  gk::cpu on_{};
  const task* job_;
  index_t size_;
  double rate_;
  tensor w_, mean_, bias_, head_, offsets_;
};

}  // namespace

tensor classify_by_spdnet(const task& job, const spdnet_plan& plan) {
  spdnet net(job, plan);
  const double first = net.train();
  double last = first;
  for (int step = 1; step < plan.steps; ++step) last = net.train();
  if (!(last < first)) {
    throw std::runtime_error("the training loss did not fall: check the labels, or lower --rate");
  }
  std::printf("training loss %.3f to %.3f; ", first, last);
  return net.test();
}

}  // namespace riemann
