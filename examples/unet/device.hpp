// Where the network's tensors live and its kernels run: the CPU or a GPU.
#pragma once

#include <memory>
#include <string>

#include "unet/common.hpp"
#include "unet/profile.hpp"

namespace unet {

struct convolution;
struct parameter;

using memory = std::unique_ptr<float, void (*)(float*)>;

/// The views are of the device's memory, and a call may return before its work is done.
/// kernels.hpp implements this once for both devices.
class device {
 public:
  virtual ~device() = default;

  /// "2 threads", or the GPU's name.
  virtual std::string name() const = 0;
  /// The time of each layer's passes so far.
  virtual const profile& times() = 0;

  /// `count` zeros.
  virtual memory allocate(index_t count) = 0;
  /// Between dense tensors of one layout, one of them on the host. It waits for earlier work.
  virtual void transfer(const view& from, const view& to) = 0;
  /// Copies a [D, H, W] box to sample `n` of a [N, 1, D, H, W] batch.
  virtual void copy_box(const view& box, const view& batch, index_t n) = 0;

  /// y = activation(layer(x) + residual)
  virtual void forward(const convolution& layer, const view& x, const view& y,
                       const gk::optional_view<float>& residual = {}) = 0;
  /// Sets the gradients of the weights and bias, and dx if given. It takes dy back through the
  /// activation in place, which leaves there the gradient of the residual.
  virtual void backward(const convolution& layer, const view& dy, const view& x, const view& y,
                        const gk::optional_view<float>& dx) = 0;

  virtual void pool(const view& x, const view& y) = 0;
  /// x also feeds a skip connection, so dx is `d_skip` plus the gradient through the pool.
  virtual void pool_backward(const view& dy, const view& d_skip, const view& x, const view& dx) = 0;

  /// Over the channels, in place.
  virtual void log_softmax(const view& x) = 0;
  virtual void log_softmax_backward(const view& dy, const view& y) = 0;

  /// The loss is the mean of minus the log-probability of each voxel's label. Sets its gradient,
  /// and adds each voxel's share of it to `losses`.
  virtual void cross_entropy(const view& scores, const view& labels, const view& gradient,
                             const view& losses) = 0;
  virtual void adam_update(const parameter& p, double rate, int step) = 0;
};

/// 0 threads takes OpenMP's default.
std::unique_ptr<device> open_cpu(int threads);
/// Throws if there is no GPU, or the program was built without CUDA.
std::unique_ptr<device> open_gpu();

/// A dense tensor in a device's memory.
class device_tensor : public view {
 public:
  /// Zeros.
  device_tensor(device& on, const gk::shape& sizes, gk::layout order = gk::channels_last)
      : view(nullptr, sizes), memory_(on.allocate(size())) {
    view::operator=(view(memory_.get(), sizes, order));
  }

 private:
  memory memory_;
};

/// A row-major tensor's copy on the device.
inline device_tensor upload(device& on, const view& values) {
  device_tensor copy(on, values.sizes(), gk::channels_first);
  on.transfer(values, copy);
  return copy;
}

/// A channels-last tensor's copy on the host.
inline tensor download(device& on, const view& values) {
  tensor copy(values.sizes(), gk::channels_last);
  on.transfer(values, copy);
  return copy;
}

}  // namespace unet
