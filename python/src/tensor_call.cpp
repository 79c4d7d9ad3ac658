#include "tensor_call.hpp"

#include <algorithm>

#include "dlpack.hpp"
#include "pytorch.hpp"
#include "result_pool.hpp"

namespace gradkern::python {

std::size_t bound_operation::position_of(const char* argument) {
  for (const auto& [known, position] : positions) {
    if (known == argument) return position;
  }
  const auto found = std::ranges::find(arguments, argument);
  return positions.emplace_back(argument, found - arguments.begin()).second;
}

tensor_call::tensor_call(bound_operation& bound, const nb::tuple& outs, const nb::tuple& arguments)
    : python_call(bound.name), bound_(&bound), outs_(outs), arguments_(arguments) {
  if (arguments.size() != bound.arguments.size()) {
    refuse_type(detail::message("it takes ", bound.arguments.size(), " arguments, but was given ",
                                arguments.size()));
  }
}

placement tensor_call::place() const {
  return pytorch::place(device());
}

std::optional<array> tensor_call::result(const shape& sizes, element type, layout order) {
  if (results_.size() == outs_.size()) refuse_type("it has more results than outs");
  nb::object out = outs_[results_.size()];
  if (out.is(Py_False)) {
    results_.append(nb::none());
    return {};
  }
  detail::check_sizes(operation(), "the result", sizes);
  if (out.is(Py_True)) {
    out = pytorch::empty(arguments_[0], sizes, detail::dense_strides(sizes, order), type);
  }
  results_.append(out);
  const std::size_t bytes = static_cast<std::size_t>(sizes.count()) * info_of(type).bytes();
  const bool is_recycled =
      !on_gpu && bytes >= result_pool::least_bytes && result_pool::recycle(out, bytes);
  const array written = output(out, sizes, type);
  if (!is_recycled) advise_new(written.data, bytes);
  return written;
}

void* tensor_call::scratch(std::size_t bytes) {
  const nb::gil_scoped_acquire held;
  scratch_.push_back(pytorch::empty(arguments_[0], {bytes}, {1}, element::uint8));
  return pytorch::describe(scratch_.back()).data;
}

python_call::named tensor_call::first_array() const {
  return {bound_->arguments.front().c_str(), arguments_[0]};
}

nb::handle tensor_call::find(const char* name) {
  const std::size_t position = bound_->position_of(name);
  return position < arguments_.size() ? nb::handle(arguments_[position]) : nb::handle(Py_None);
}

dltensor tensor_call::import(const char* name, nb::handle object, access /*use*/) {
  if (!pytorch::is_tensor(object)) {
    refuse_type(detail::message(name, " is of type ", nb::inst_name(object).c_str(),
                                ", but must be a tensor"));
  }
  return pytorch::describe(object);
}

}  // namespace gradkern::python
