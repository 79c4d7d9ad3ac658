// The CPU's part of a plan: its choice of engine, and that engine's packed weights.
#pragma once

#include <cstddef>
#include <memory>

#include "gradkern/core/aligned_buffer.hpp"
#include "gradkern/cpu/conv/run.hpp"
#include "gradkern/ops/conv/plan.hpp"

namespace gradkern::detail {

template <class T, class Arch>
class cpu_packed_pass final : public packed_pass<cpu, T> {
  using S = accumulator_t<T>;

 public:
  cpu_packed_pass(const cpu& on, const conv_data_problem<T>& p)
      : choice_(choose<S, Arch>(pass_outline::of(p, true), p.algorithm)) {
    with_data_pass<Arch>(on, p, choice_, [&](const data_pass<S>& pass) {
      weights_ = allocate_scratch<S>(static_cast<std::size_t>(pass.packed_size));
    });
  }

  const engine_choice& choice() const { return choice_; }
  const S* weights() const { return weights_.get(); }

  conv_algorithm algorithm() const override {
    return choice_.kind == engine_kind::winograd ? conv_algorithm::winograd
                                                 : conv_algorithm::direct;
  }

  void pack(const cpu& on, const conv_data_problem<T>& p) override {
    with_data_pass<Arch>(on, p, choice_, [&](const data_pass<S>& pass) {
      pack_weights(p.operation, on, pass, weights_.get());
    });
  }

  void compute(const cpu& on, const conv_data_problem<T>& p) const override {
    run_with<Arch>(on, p, choice_, weights_.get());
  }

 private:
  engine_choice choice_;
  aligned_buffer<S> weights_;
};

template <class T>
std::unique_ptr<packed_pass<cpu, T>> run(const cpu& on, const conv_plan_problem<cpu, T>& p) {
  auto packed = std::make_unique<cpu_packed_pass<T, native_arch>>(on, p.pass);
  packed->pack(on, p.pass);
  return packed;
}

}  // namespace gradkern::detail
