// oneDNN's side, on the same buffers as ours.
#include "support/onednn.hpp"

#include "softmax/job.hpp"

namespace bench {

contender onednn_contender(const softmax_job& job) {
  const dnnl::engine& cpu = onednn::engine();
  const dnnl::memory::desc plain = onednn::describe(job.x);
  const auto wrap = [&](const gk::view<float>& v) { return dnnl::memory(plain, cpu, v.data()); };
  const auto entry = [&](const dnnl::primitive_desc& p,
                         const std::unordered_map<int, dnnl::memory>& arguments) {
    return contender{side::peer, gk::channels_first, p.impl_info_str(),
                     onednn::call(dnnl::primitive(p), arguments), writes(job.output, job.expected)};
  };

  const auto method = dnnl::algorithm::softmax_accurate;
  const auto use =
      job.backward ? dnnl::prop_kind::forward_training : dnnl::prop_kind::forward_inference;
  const dnnl::softmax_forward::primitive_desc forward(cpu, use, method, plain, plain, 1);
  if (!job.backward) {
    return entry(forward, {{DNNL_ARG_SRC, wrap(job.x)}, {DNNL_ARG_DST, wrap(job.output)}});
  }
  return entry(dnnl::softmax_backward::primitive_desc(cpu, method, plain, plain, plain, 1, forward),
               {{DNNL_ARG_DST, wrap(job.y)},
                {DNNL_ARG_DIFF_DST, wrap(job.dy)},
                {DNNL_ARG_DIFF_SRC, wrap(job.output)}});
}

}  // namespace bench
