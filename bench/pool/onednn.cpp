// oneDNN's side, in every layout that it offers. Its backward always reads what its forward kept.
#include "support/onednn.hpp"

#include "pool/layer.hpp"

namespace bench {
namespace {

using dnnl::memory;

class router {
 public:
  explicit router(const pool_job& job)
      : job_(&job), x_(job.x), dy_(job.dy), y_(job.y), dx_(job.dx) {}

  std::vector<onednn::route> routes() {
    const auto x = onednn::activation_layouts(job_->x.sizes());
    const auto y = onednn::activation_layouts(job_->y.sizes());
    std::vector<onednn::route> found;
    // Pooling takes its layout from its input, so the first choice, "any", is not open to it.
    for (std::size_t i = 1; i < x.size(); ++i) {
      const auto forward = describe_forward(x[i], y[i]);
      if (!onednn::is_reference(forward) || found.empty()) found.push_back(route_of(forward));
    }
    return found;
  }

 private:
  dnnl::pooling_forward::primitive_desc describe_forward(const memory::desc& x,
                                                         const memory::desc& y) const {
    const auto use = job_->which == pool_pass::forward ? dnnl::prop_kind::forward_inference
                                                       : dnnl::prop_kind::forward_training;
    return {onednn::engine(), use,     dnnl::algorithm::pooling_max, x, y, stride_, kernel_, gaps_,
            padding_,         padding_};
  }

  onednn::route route_of(const dnnl::pooling_forward::primitive_desc& forward) {
    const std::string name = forward.impl_info_str();
    const onednn::port x{&x_, x_.in(forward.src_desc())};
    const onednn::port y{&y_, y_.in(forward.dst_desc())};
    const memory kept(forward.workspace_desc(), onednn::engine());
    const task run_forward = onednn::call(
        dnnl::primitive(forward),
        {{DNNL_ARG_SRC, x.inside}, {DNNL_ARG_DST, y.inside}, {DNNL_ARG_WORKSPACE, kept}});
    if (job_->which == pool_pass::forward) return {name, run_forward, {x}, {y}};

    const dnnl::pooling_backward::primitive_desc backward(
        onednn::engine(), dnnl::algorithm::pooling_max, forward.src_desc(), forward.dst_desc(),
        stride_, kernel_, gaps_, padding_, padding_, forward);
    const onednn::port dy{&dy_, dy_.in(backward.diff_dst_desc())};
    const onednn::port dx{&dx_, dx_.in(backward.diff_src_desc())};
    const task run_backward =
        onednn::call(dnnl::primitive(backward), {{DNNL_ARG_DIFF_DST, dy.inside},
                                                 {DNNL_ARG_DIFF_SRC, dx.inside},
                                                 {DNNL_ARG_WORKSPACE, kept}});
    if (job_->which == pool_pass::training) {
      return {name, onednn::in_turn({run_forward, run_backward}), {x, dy}, {y, dx}};
    }
    run_forward();
    return {name, run_backward, {dy}, {dx}};
  }

  const pool_job* job_;
  onednn::tensor x_, dy_, y_, dx_;
  memory::dims kernel_ = onednn::dims_of(job_->geometry.kernel);
  memory::dims stride_ = onednn::dims_of(job_->geometry.stride);
  memory::dims padding_ = onednn::dims_of(job_->geometry.padding);
  memory::dims gaps_ = memory::dims(kernel_.size(), 0);
};

}  // namespace

void with_onednn(const pool_job& job, const operand& expected, bool quick,
                 const std::function<void(std::vector<contender>)>& next) {
  router peer(job);
  std::vector<contender> contenders;
  onednn::enter_fastest(peer.routes(), expected, quick, contenders);
  next(contenders);
}

}  // namespace bench
