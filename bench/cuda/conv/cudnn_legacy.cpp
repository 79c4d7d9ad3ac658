// The algorithms among which cudnnFindConvolution*Algorithm chooses.
#include "cuda/conv/cudnn.hpp"

namespace bench::gpu {
namespace {

struct descriptors {
  explicit descriptors(const conv_job& job) : x(describe(job.x)), y(describe(job.y)) {
    const std::vector<int> sizes = padded(job.w.sizes, 4, 1);
    const auto rank = static_cast<int>(sizes.size());
    ok(cudnnSetFilterNdDescriptor(
        w.get(), cudnn_type(job.w.type),
        job.w.order == gk::channels_last ? CUDNN_TENSOR_NHWC : CUDNN_TENSOR_NCHW, rank,
        sizes.data()));
    ok(cudnnSetConvolutionNdDescriptor(
        conv.get(), rank - 2, padded(job.geometry.padding, 2, 0).data(),
        padded(job.geometry.stride, 2, 1).data(), padded(job.geometry.dilation, 2, 1).data(),
        CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT));
    ok(cudnnSetConvolutionGroupCount(conv.get(), static_cast<int>(job.geometry.groups)));
    // TENSOR_OP_MATH allows TF32, but no conversion to a narrower dtype.
    ok(cudnnSetConvolutionMathType(conv.get(),
                                   job.in_full_f32() ? CUDNN_FMA_MATH : CUDNN_TENSOR_OP_MATH));
  }

  std::shared_ptr<cudnnTensorStruct> x, y;
  std::shared_ptr<cudnnFilterStruct> w =
      make_descriptor(cudnnCreateFilterDescriptor, cudnnDestroyFilterDescriptor);
  std::shared_ptr<cudnnConvolutionStruct> conv =
      make_descriptor(cudnnCreateConvolutionDescriptor, cudnnDestroyConvolutionDescriptor);
};

/// The three passes take their arguments in the same order: two inputs, then the output.
template <class Algorithm, class Measure, class Run, class A, class B, class C>
std::vector<method> algorithms(Algorithm count, Measure measure, Run run, const descriptors& d,
                               const A& a, const B& b, const C& c) {
  std::vector<method> methods;
  for (int number = 0; number < count; ++number) {
    const auto algorithm = static_cast<Algorithm>(number);
    std::size_t bytes = 0;
    const cudnnStatus_t status = measure(cudnn(), a.first.get(), b.first.get(), d.conv.get(),
                                         c.first.get(), algorithm, &bytes);
    if (status != CUDNN_STATUS_SUCCESS || bytes > cudnn_workspace_bytes) continue;
    methods.push_back({"algorithm " + std::to_string(number), [=] {
                         ok(run(cudnn(), &one, a.first.get(), a.second.data(), b.first.get(),
                                b.second.data(), d.conv.get(), algorithm, cudnn_workspace(), bytes,
                                &zero, c.first.get(), c.second.data()));
                       }});
  }
  return methods;
}

}  // namespace

std::vector<method> legacy_methods(const conv_job& job) {
  const descriptors d(job);
  const std::pair x{d.x, job.x};
  const std::pair w{d.w, job.w};
  const std::pair y{d.y, job.y};
  if (job.which == pass::forward) {
    return algorithms(CUDNN_CONVOLUTION_FWD_ALGO_COUNT, cudnnGetConvolutionForwardWorkspaceSize,
                      cudnnConvolutionForward, d, x, w, y);
  }
  if (job.which == pass::dx) {
    return algorithms(CUDNN_CONVOLUTION_BWD_DATA_ALGO_COUNT,
                      cudnnGetConvolutionBackwardDataWorkspaceSize, cudnnConvolutionBackwardData, d,
                      w, y, x);
  }
  return algorithms(CUDNN_CONVOLUTION_BWD_FILTER_ALGO_COUNT,
                    cudnnGetConvolutionBackwardFilterWorkspaceSize, cudnnConvolutionBackwardFilter,
                    d, x, y, w);
}

}  // namespace bench::gpu
