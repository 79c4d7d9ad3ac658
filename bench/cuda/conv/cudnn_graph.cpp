// The engines that cuDNN's graph API recommends, chosen as PyTorch's benchmark mode does.
#include <set>

#include "cuda/conv/cudnn.hpp"

namespace bench::gpu {
namespace {

using numbers = std::vector<std::int64_t>;
using attribute = cudnnBackendAttributeName_t;

/// A node of the graph API. It keeps alive the nodes that it was made from.
class node {
 public:
  explicit node(cudnnBackendDescriptorType_t type) {
    cudnnBackendDescriptor_t made = nullptr;
    ok(cudnnBackendCreateDescriptor(type, &made));
    owner_.reset(made, cudnnBackendDestroyDescriptor);
  }

  void* get() const { return owner_.get(); }

  template <class T>
  node& set(attribute name, cudnnBackendAttributeType_t type, const T& value) {
    ok(cudnnBackendSetAttribute(get(), name, type, 1, &value));
    return *this;
  }
  template <class T>
  node& set(attribute name, cudnnBackendAttributeType_t type, const std::vector<T>& values) {
    ok(cudnnBackendSetAttribute(get(), name, type, std::ssize(values), values.data()));
    return *this;
  }
  node& set(attribute name, std::int64_t value) { return set(name, CUDNN_TYPE_INT64, value); }
  node& set(attribute name, const numbers& values) { return set(name, CUDNN_TYPE_INT64, values); }
  node& set(attribute name, const node& part) {
    parts_.push_back(part);
    return set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, part.get());
  }
  node& finalized() {
    ok(cudnnBackendFinalize(get()));
    return *this;
  }

  /// Reads up to `room` values, and says how many there were.
  std::size_t read(attribute name, cudnnBackendAttributeType_t type, void* to,
                   std::size_t room = 1) const {
    std::int64_t count = 0;
    ok(cudnnBackendGetAttribute(get(), name, type, static_cast<std::int64_t>(room), &count, to));
    return static_cast<std::size_t>(count);
  }
  std::int64_t number(attribute name) const {
    std::int64_t value = 0;
    read(name, CUDNN_TYPE_INT64, &value);
    return value;
  }
  std::vector<node> list(attribute name, cudnnBackendDescriptorType_t type,
                         std::size_t room) const {
    std::vector<node> nodes;
    std::vector<void*> handles(room);
    for (void*& handle : handles) handle = nodes.emplace_back(type).get();
    const std::size_t count = read(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, handles.data(), room);
    while (nodes.size() > count) nodes.pop_back();
    for (node& found : nodes) found.parts_.push_back(*this);
    return nodes;
  }

 private:
  std::shared_ptr<void> owner_;
  std::vector<node> parts_;
};

node tensor_of(const conv_problem& problem, const gk::shape& sizes, std::int64_t id) {
  const gk::shape strides = gk::view<char>(nullptr, sizes, problem.order).strides();
  return node(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
      .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, cudnn_type(problem.type))
      .set(CUDNN_ATTR_TENSOR_DIMENSIONS, padded<std::int64_t>(sizes, 4, 1))
      .set(CUDNN_ATTR_TENSOR_STRIDES, padded<std::int64_t>(strides, 4, strides[-1]))
      .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, id)
      .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, 32)
      .finalized();
}

node convolution_of(const conv_problem& problem) {
  const numbers padding = padded<std::int64_t>(problem.geometry.padding, 2, 0);
  const dtype sums = problem.type == dtype::f64 ? dtype::f64 : dtype::f32;
  return node(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
      .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, cudnn_type(sums))
      .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, CUDNN_CROSS_CORRELATION)
      .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, std::ssize(padding))
      .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, padding)
      .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, padding)
      .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, padded<std::int64_t>(problem.geometry.dilation, 2, 1))
      .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES,
           padded<std::int64_t>(problem.geometry.stride, 2, 1))
      .finalized();
}

/// Each pass has its own names for the same things.
struct operation_names {
  cudnnBackendDescriptorType_t type;
  attribute alpha, beta, convolution, x, w, y;
};

constexpr operation_names names_by_pass[]{
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY}};

node graph_of(const conv_problem& problem) {
  const operation_names& names = names_by_pass[static_cast<int>(problem.which)];
  node operation(names.type);
  operation.set(names.convolution, convolution_of(problem))
      .set(names.x, tensor_of(problem, problem.geometry.x, 'x'))
      .set(names.w, tensor_of(problem, problem.geometry.w, 'w'))
      .set(names.y, tensor_of(problem, problem.geometry.y, 'y'));
  if (problem.type == dtype::f64) {
    operation.set(names.alpha, CUDNN_TYPE_DOUBLE, 1.0).set(names.beta, CUDNN_TYPE_DOUBLE, 0.0);
  } else {
    operation.set(names.alpha, CUDNN_TYPE_FLOAT, one).set(names.beta, CUDNN_TYPE_FLOAT, zero);
  }
  return node(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)
      .set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, cudnn())
      .set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operation.finalized())
      .finalized();
}

/// Engine configurations, the most promising first.
std::vector<node> recommended(const node& graph, cudnnBackendHeurMode_t mode) {
  const node heuristic = node(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR)
                             .set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
                             .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode)
                             .finalized();
  const std::size_t count =
      heuristic.read(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, nullptr, 0);
  if (count == 0) return {};
  return heuristic.list(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, count);
}

/// No engine may round its inputs to a narrower dtype, and f32 gets tensor cores only with TF32.
bool keeps_precision(const node& engine, const conv_problem& problem) {
  std::vector<cudnnBackendNumericalNote_t> notes(CUDNN_NUMERICAL_NOTE_TYPE_COUNT);
  notes.resize(engine.read(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
                           notes.data(), notes.size()));
  return std::none_of(notes.begin(), notes.end(), [&](cudnnBackendNumericalNote_t note) {
    return note == CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS ||
           (note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE && problem.in_full_f32());
  });
}

/// Engine 0 is a thread for each output. It wins on some layers with few channels to a group. On
/// the others it is about 10 to 100 times slower than the best, and its trials would fill the run.
bool is_hopeless(const node& engine, const layer& geometry) {
  return engine.number(CUDNN_ATTR_ENGINE_GLOBAL_INDEX) == 0 &&
         geometry.w[0] / geometry.groups * geometry.w[1] > 64;
}

/// The engine's number, and the settings of its knobs.
std::string name_of(const node& engine, const node& configuration) {
  std::string name = "engine " + std::to_string(engine.number(CUDNN_ATTR_ENGINE_GLOBAL_INDEX));
  for (const node& knob :
       configuration.list(CUDNN_ATTR_ENGINECFG_KNOB_CHOICES, CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR,
                          CUDNN_KNOB_TYPE_COUNTS)) {
    cudnnBackendKnobType_t type{};
    knob.read(CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE, CUDNN_TYPE_KNOB_TYPE, &type);
    name += gk::detail::message(" k", static_cast<int>(type), "=",
                                knob.number(CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE));
  }
  return name;
}

std::optional<node> plan_of(const node& configuration) {
  node plan(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
  plan.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, cudnn())
      .set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration);
  if (cudnnBackendFinalize(plan.get()) != CUDNN_STATUS_SUCCESS) return {};
  const std::int64_t scratch = plan.number(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE);
  if (std::cmp_greater(scratch, cudnn_workspace_bytes)) return {};
  return plan;
}

task bound(const node& plan, const conv_job& job) {
  const node pointers =
      node(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR)
          .set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, numbers{'x', 'w', 'y'})
          .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR,
               std::vector{job.x.data(), job.w.data(), job.y.data()})
          .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, cudnn_workspace())
          .finalized();
  return [job, plan, pointers] { ok(cudnnBackendExecute(cudnn(), plan.get(), pointers.get())); };
}

}  // namespace

planned_methods plan_engines(const conv_problem& problem, int most_of_a_list, int most_in_all) {
  const node graph = graph_of(problem);
  std::vector<std::pair<std::string, node>> plans;
  std::set<std::string> seen;
  for (const auto mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
    const index_t most = std::min<index_t>(std::ssize(plans) + most_of_a_list, most_in_all);
    for (const node& configuration : recommended(graph, mode)) {
      if (std::ssize(plans) == most) break;
      const node engine =
          configuration.list(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1).at(0);
      if (!keeps_precision(engine, problem) || is_hopeless(engine, problem.geometry)) continue;
      const std::string name = name_of(engine, configuration);
      if (!seen.insert(name).second) continue;
      if (const auto plan = plan_of(configuration)) plans.emplace_back(name, *plan);
    }
  }
  return [plans](const conv_job& job) {
    std::vector<method> methods;
    methods.reserve(plans.size());
    for (const auto& [name, plan] : plans) methods.push_back({name, bound(plan, job)});
    return methods;
  };
}

}  // namespace bench::gpu
