// The one implementation of `predictor`, for any device and dtype.
#pragma once

#include "nnunet/network.hpp"
#include "nnunet/predictor.hpp"
#include "support/stopwatch.hpp"

namespace nnunet {

/// Beyond what an `arena` needs, a `Device` has gradkern's `backend`, a `name`, and can `wait`.
template <class Device, class T>
class predictor_on final : public predictor {
 public:
  predictor_on(const typename Device::backend& on, const weights& trained, const triple& window)
      : network_(on, trained, window) {}

  std::string name() const override { return Device::name(); }

  double predict(const gk::view<float>& window, const gk::view<float>& logits) override {
    arena<Device>::write(window, network_.input());
    Device::wait();
    const example::stopwatch watch;
    network_.forward();
    Device::wait();
    const double seconds = watch.seconds();
    arena<Device>::read(network_.logits(), logits);
    return seconds;
  }

 private:
  network<Device, T> network_;
};

}  // namespace nnunet
