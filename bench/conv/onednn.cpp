// oneDNN's side: its kernel for every layout. On x86 they all sum directly.
#include "support/onednn.hpp"

#include "conv/layer.hpp"

namespace bench {
namespace {

using dnnl::algorithm;
using dnnl::memory;

/// oneDNN wants [groups, out, in, kernel...] from transposed layers too.
memory::desc describe_weights(const layer& geometry, const gk::view<float>& w) {
  memory::dims sizes = onednn::dims_of(w.sizes());
  memory::dims strides = onednn::dims_of(w.strides());
  sizes[0] /= geometry.groups;
  const index_t group_stride = sizes[0] * strides[0];
  if (geometry.transposed) {
    std::swap(sizes[0], sizes[1]);
    std::swap(strides[0], strides[1]);
  }
  if (geometry.groups > 1) {
    sizes.insert(sizes.begin(), geometry.groups);
    strides.insert(strides.begin(), group_stride);
  }
  return {sizes, memory::data_type::f32, strides};
}

/// What is asked of oneDNN. The layout of the weights is always its own choice.
struct request {
  memory::desc x, w, y;
  dnnl::primitive_attr attributes{};  // NOLINT(readability-redundant-member-init)
};

/// Empty where oneDNN has no such implementation.
template <class Forward, class BackwardData, class BackwardWeights>
dnnl::primitive_desc find_primitive(const conv_job& job, const request& r, algorithm method) {
  const memory::dims stride = onednn::dims_of(job.geometry.stride);
  const memory::dims padding = onednn::dims_of(job.geometry.padding);
  memory::dims gaps = onednn::dims_of(job.geometry.dilation);
  for (memory::dim& gap : gaps) --gap;
  const dnnl::engine& cpu = onednn::engine();
  const auto use = job.which == pass::forward ? dnnl::prop_kind::forward_inference
                                              : dnnl::prop_kind::forward_training;
  typename Forward::primitive_desc forward(cpu, use, method, r.x, r.w, r.y, stride, gaps, padding,
                                           padding, r.attributes, true);
  if (job.which == pass::forward || !forward) return forward;
  if (job.which == pass::dx) {
    return typename BackwardData::primitive_desc(cpu, method, r.x, r.w, r.y, stride, gaps, padding,
                                                 padding, forward, r.attributes, true);
  }
  return typename BackwardWeights::primitive_desc(cpu, method, r.x, r.w, r.y, stride, gaps, padding,
                                                  padding, forward, r.attributes, true);
}

dnnl::primitive_desc find_primitive(const conv_job& job, const request& r) {
  if (job.geometry.transposed) {
    return find_primitive<dnnl::deconvolution_forward, dnnl::deconvolution_backward_data,
                          dnnl::deconvolution_backward_weights>(job, r,
                                                                algorithm::deconvolution_direct);
  }
  return find_primitive<dnnl::convolution_forward, dnnl::convolution_backward_data,
                        dnnl::convolution_backward_weights>(job, r, algorithm::convolution_direct);
}

std::vector<request> requests_for(const conv_job& job, const memory::dims& weights) {
  const auto x = onednn::activation_layouts(job.x.sizes());
  const auto y = onednn::activation_layouts(job.y.sizes());
  const memory::desc w(weights, memory::data_type::f32, memory::format_tag::any);
  std::vector<request> requests;
  for (std::size_t i = 0; i < x.size(); ++i) {
    requests.push_back({x[i], w, y[i]});
    // Its kernels for few channels pair a channels-first side with a blocked one.
    if (job.x.sizes()[1] < 8) requests.push_back({x.back(), w, y[i]});
    if (job.y.sizes()[1] < 8) requests.push_back({x[i], w, y.back()});
  }
  return requests;
}

class router {
 public:
  explicit router(const conv_job& job)
      : job_(&job),
        x_(job.x),
        y_(job.y),
        w_(job.w, [&](const gk::view<float>& w) { return describe_weights(job.geometry, w); }) {}

  /// One route for each distinct implementation.
  std::vector<onednn::route> routes() {
    std::vector<onednn::route> found;
    const memory::dims weights = w_.plain(gk::channels_first).get_desc().get_dims();
    for (const request& r : requests_for(*job_, weights)) {
      const dnnl::primitive_desc primitive = find_primitive(*job_, r);
      if (!primitive || (onednn::is_reference(primitive) && !found.empty())) continue;
      const signature next{primitive.impl_info_str(), x_layout(primitive), y_layout(primitive)};
      if (std::find(seen_.begin(), seen_.end(), next) != seen_.end()) continue;
      seen_.push_back(next);
      found.push_back(route_of(primitive));
    }
    if (found.empty()) throw std::runtime_error("oneDNN has no kernel for this layer");
    return found;
  }

 private:
  using signature = std::tuple<std::string, memory::desc, memory::desc>;

  memory::desc x_layout(const dnnl::primitive_desc& p) const {
    return job_->which == pass::dx ? p.diff_src_desc(0) : p.src_desc(0);
  }
  memory::desc y_layout(const dnnl::primitive_desc& p) const {
    return job_->which == pass::forward ? p.dst_desc(0) : p.diff_dst_desc(0);
  }

  // Weights that are read are packed beforehand, so they are no port.
  onednn::route route_of(const dnnl::primitive_desc& p) {
    const onednn::port x{&x_, x_.in(x_layout(p))};
    const onednn::port y{&y_, y_.in(y_layout(p))};
    const onednn::port w{
        &w_, w_.in(job_->which == pass::dw ? p.diff_weights_desc(0) : p.weights_desc(0))};
    const auto call = [&](int x_role, int w_role, int y_role) {
      return onednn::call(dnnl::primitive(p),
                          {{x_role, x.inside}, {w_role, w.inside}, {y_role, y.inside}});
    };
    const std::string name = p.impl_info_str();
    if (job_->which == pass::forward) {
      return {name, call(DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST), {x}, {y}};
    }
    if (job_->which == pass::dx) {
      return {name, call(DNNL_ARG_DIFF_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DIFF_DST), {y}, {x}};
    }
    return {name, call(DNNL_ARG_SRC, DNNL_ARG_DIFF_WEIGHTS, DNNL_ARG_DIFF_DST), {x, y}, {w}};
  }

  const conv_job* job_;
  onednn::tensor x_, y_, w_;
  std::vector<signature> seen_;
};

}  // namespace

footprint onednn_footprint(const conv_job& job) {
  const gk::view<float> plain = job.w[gk::channels_first];
  const memory from(describe_weights(job.geometry, plain), onednn::engine(), plain.data());
  request own_layouts = requests_for(job, from.get_desc().get_dims()).front();
  own_layouts.attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  const dnnl::primitive_desc found = find_primitive(job, own_layouts);
  if (!found) throw std::runtime_error("oneDNN has no kernel for this layer");
  const memory weights(found.weights_desc(0), onednn::engine());
  onednn::reorder(from, weights)();
  return {found.weights_desc(0).get_size(), found.scratchpad_desc().get_size(),
          std::pair{dnnl::primitive(found), weights}};
}

void with_onednn(const conv_job& job, bool quick,
                 const std::function<void(const operand&, std::vector<contender>)>& next) {
  router peer(job);
  const std::vector<onednn::route> routes = peer.routes();
  const operand expected = onednn::output_of(routes.front());
  std::vector<contender> contenders;
  onednn::enter_fastest(routes, expected, quick, contenders);
  next(expected, contenders);
}

}  // namespace bench
