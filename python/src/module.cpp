// An extension's entry points. It is built once for the CPU, and once for the GPU.
#include <algorithm>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "array_call.hpp"
#include "device.hpp"
#include "dlpack.hpp"
#include "operation.hpp"
#include "pytorch.hpp"
#include "tensor_call.hpp"

namespace gradkern::python {
namespace {

operation_table all_operations() {
  operation_table table;
  for (auto* add : {add_conv, add_fused, add_norm, add_pool, add_resample, add_softmax,
                    add_spectral, add_geometry, add_statistics}) {
    add(table);
  }
  return table;
}

/// An error from a `_shape` helper begins with that name, which the caller never used.
std::string renamed(const char* name, std::string_view error) {
  return name + std::string(error.substr(std::min(error.find(": "), error.size())));
}

const operation_table::value_type& entry_of(const char* name) {
  static const operation_table table = all_operations();
  const auto found = table.find(std::string_view(name));
  if (found == table.end()) throw nb::key_error(name);
  return *found;
}

void perform(const operation& body, call& c) {
  try {
    body(c);
  } catch (const invalid_argument& error) {
    throw invalid_argument(renamed(c.operation(), error.what()));
  }
}

nb::capsule bind(const char* name, std::vector<std::string> arguments) {
  const auto& [own_name, body] = entry_of(name);
  return {new bound_operation{own_name.c_str(), &body, std::move(arguments)},
          [](void* bound) noexcept { delete static_cast<bound_operation*>(bound); }};
}

/// Raises `error` as an instance of `type`, a subclass of `gradkern.LinAlgError`.
[[noreturn]] void raise_as(nb::handle type, const numeric_error& error) {
  const nb::object raised = type(error.what(), error.index(), static_cast<int>(error.cause()));
  PyErr_SetObject(raised.type().ptr(), raised.ptr());
  throw nb::python_error();
}

nb::list run_bound(const nb::capsule& capsule, const nb::tuple& outs, const nb::tuple& arguments) {
  auto& bound = *static_cast<bound_operation*>(capsule.data());
  tensor_call c(bound, outs, arguments);
  try {
    perform(*bound.body, c);
  } catch (const numeric_error& error) {
    raise_as(nb::module_::import_("gradkern._libraries.torch").attr("TorchLinAlgError"), error);
  }
  return c.results();
}

nb::object run(const char* name, nb::dict arguments, nb::handle provide, nb::handle library) {
  array_call c(name, std::move(arguments), provide, library);
  try {
    perform(entry_of(name).second, c);
  } catch (const numeric_error& error) {
    raise_as(library.attr("error"), error);
  }
  return c.answer();
}

nb::ndarray<nb::array_api> empty(const std::vector<std::size_t>& sizes, std::string_view dtype,
                                 const std::optional<std::vector<index_t>>& strides, int device) {
  const auto* type = std::ranges::find(elements, dtype, &element_info::name);
  if (type == elements.end()) throw nb::key_error("no such dtype");
  const auto count = static_cast<std::size_t>(std::max<index_t>(shape(sizes).count(), 1));
  void* memory = allocate(count * type->bytes(), device);
  const nb::capsule owner(memory, deallocate);
  return {memory,        sizes.size(),    sizes.data(), owner, strides ? strides->data() : nullptr,
          type->dtype(), own_device_type, device};
}

/// Whether `object` is known to be `self` in the caller of the running Python function. Asking that
/// in Python copies all of the caller's variables.
bool is_called_by([[maybe_unused]] nb::handle object) {
#if PY_VERSION_HEX >= 0x030C0000
  static PyObject* const name = PyUnicode_InternFromString("self");
  PyFrameObject* running = PyEval_GetFrame();
  PyFrameObject* caller = running == nullptr ? nullptr : PyFrame_GetBack(running);
  if (caller == nullptr) return false;
  const nb::object held = nb::steal(reinterpret_cast<PyObject*>(caller));
  const nb::object self = nb::steal(PyFrame_GetVar(caller, name));
  if (!self.is_valid()) PyErr_Clear();
  return self.is(object);
#else
  return false;
#endif
}

}  // namespace
}  // namespace gradkern::python

// NB_MODULE would paste the name of the macro, and not its value.
#define GRADKERN_MODULE(name, variable) NB_MODULE(name, variable)

GRADKERN_MODULE(GRADKERN_PYTHON_MODULE, module) {
  using nanobind::arg;
  namespace pytorch = gradkern::python::pytorch;
  module.def("attach", pytorch::attach);
  module.def("needs_gradient", pytorch::needs_gradient);
  module.def("is_under", pytorch::is_under, arg("object").none(), arg("floors"));
  module.def("signature", pytorch::signature);
  module.def("is_called_by", gradkern::python::is_called_by);
  module.def("bind", gradkern::python::bind);
  module.def("run_bound", gradkern::python::run_bound);
  module.def("run", gradkern::python::run, arg("operation"), arg("arguments"),
             arg("provide").none(), arg("library").none());
  module.def("empty", gradkern::python::empty, arg("shape"), arg("dtype"), arg("strides").none(),
             arg("device"));
  gradkern::python::add_own_functions(module);
}
