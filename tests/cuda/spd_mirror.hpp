// The SPD problems on device copies of host tensors.
//
// `gk::cuda` tells of a bad matrix only through `status`. Where a call has none, `test::gpu` lends
// it one and throws what that holds, so that the same tests serve every back end.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "gradkern/cuda/spd.cuh"
#include "gradkern/ops/spd/messages.hpp"
#include "support/gpu.hpp"
#include "support/mirror.hpp"

namespace test {

namespace gk = gradkern;
namespace internal = gk::detail::spd;

class spd_mirror {
 public:
  /// `status` is the problem's own, with one element for each of `batch`.
  spd_mirror(const char* operation, const gk::shape& batch,
             gk::optional_view<gk::spd_status>& status)
      : operation_(operation), batch_(batch) {
    if (!status) {
      lent_.resize(static_cast<std::size_t>(batch.count()), gk::spd_status{-1});
      status = gk::view(lent_.data(), batch);
    }
    add(*status);
  }

  template <class T>
  void add(gk::view<T>& v) {
    T*& data = keep(v.data());
    copies_.add(data, v.sizes(), v.strides());
    repoint_.emplace_back([&] { v = gk::view<T>(data, v.sizes(), v.strides()); });
  }
  template <class T>
  void add(gk::optional_view<T>& v) {
    if (v) add(*v);
  }

  void read(internal::array& a) { a.is_f32() ? add_as<const float>(a) : add_as<const double>(a); }
  void write(internal::array& a) { a.is_f32() ? add_as<float>(a) : add_as<double>(a); }

  void add(internal::batch_problem& p) {
    for (internal::argument& input : p.inputs) {
      read(input.source);
      read(input.given_values);
    }
    for (internal::result& output : p.outputs) write(output.target);
  }

  void run(const std::function<void()>& call) {
    copies_.run([&] {
      for (const auto& repoint : repoint_) repoint();
      call();
    });
    for (gk::index_t i = 0; i < std::ssize(lent_); ++i) {
      const gk::spd_status cause = lent_[static_cast<std::size_t>(i)];
      if (cause == gk::spd_status::ok) continue;
      throw gk::numeric_error(gk::detail::message(operation_, ": x", internal::place_in(batch_, i),
                                                  internal::cause_and_remedy(cause)),
                              i, cause);
    }
  }

 private:
  template <class T>
  T*& keep(T* data) {
    const auto cell = std::make_shared<T*>(data);
    pointers_.push_back(cell);
    return *cell;
  }

  template <class T>
  void add_as(internal::array& a) {
    if (!a.present || a.is_constant) return;
    T*& data = keep(static_cast<T*>(a.data()));
    copies_.add(data, a.sizes(), a.whole.memory.strides);
    repoint_.emplace_back([&] { a.whole.memory.data = data; });
  }

  const char* operation_;
  gk::shape batch_;
  std::vector<gk::spd_status> lent_;
  mirror copies_;
  std::vector<std::shared_ptr<void>> pointers_;
  std::vector<std::function<void()>> repoint_;
};

template <class Formula>
void run(const gpu& /*on*/, const internal::formula_problem<Formula>& problem) {
  internal::batch_problem p = problem.batch;
  spd_mirror copies(p.operation, p.batch, p.params.status);
  copies.add(p);
  copies.run([&] { internal::run(gk::cuda{}, internal::formula_problem<Formula>{p}); });
}

inline void add_inputs(spd_mirror& copies, internal::mean_problem& p) {
  for (internal::argument* input : {&p.x, &p.initial, &p.dmean}) copies.read(input->source);
  copies.read(p.weights);
}

inline gk::mean_result run(const gpu& /*on*/, const internal::mean_problem& problem) {
  internal::mean_problem p = problem;
  spd_mirror copies(p.operation, p.samples, p.params.status);
  add_inputs(copies, p);
  copies.write(p.mean);
  gk::mean_result result;
  copies.run([&] { result = internal::run(gk::cuda{}, p); });
  return result;
}

inline void run(const gpu& /*on*/, const internal::mean_gradient_problem& problem) {
  internal::mean_gradient_problem p = problem;
  spd_mirror copies(p.operation, p.samples, p.params.status);
  add_inputs(copies, p);
  copies.add(p.terms);
  copies.run([&] {
    p.terms.params.status = p.params.status;
    internal::run(gk::cuda{}, p);
  });
}

template <class T>
void run(const gpu& /*on*/, const internal::covariance_problem<T>& problem) {
  internal::covariance_problem<T> p = problem;
  spd_mirror copies(p.operation, p.batch, p.params.status);
  copies.add(p.x);
  copies.add(p.weights);
  copies.add(p.dy);
  for (gk::optional_view<T>* output : {&p.y, &p.amounts, &p.dx, &p.dweights}) copies.add(*output);
  copies.run([&] { internal::run(gk::cuda{}, p); });
}

}  // namespace test
