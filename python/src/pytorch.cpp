#include "pytorch.hpp"

#include <algorithm>
#include <array>
#include <span>
#include <string>

#include "dlpack.hpp"

namespace gradkern::python::pytorch {
namespace {

/// `DLPackExchangeAPI`, of major version 1. Its functions return 0, or set a Python error.
struct exchange_table {
  std::uint32_t major, minor;
  const exchange_table* older;
  std::array<void (*)(), 3> unused;
  int (*describe)(void* object, dltensor* out);
  int (*current_stream)(int device_type, std::int32_t device, void** stream);
};

nb::handle interned(const char* text) {
  return PyUnicode_InternFromString(text);
}

/// Its objects are never released, since Python may have ended before this does.
struct attachment {
  const exchange_table* table;
  std::uintptr_t pool;
  nb::handle tensor, parameter, get_num_threads, dtype_keyword;
  std::array<nb::handle, elements.size()> dtypes{};
  bool has_named_tensors;

  nb::handle is_cpu = interned("is_cpu"), is_cuda = interned("is_cuda"),
             is_neg = interned("is_neg"), has_names = interned("has_names"),
             requires_grad = interned("requires_grad"), dispatch = interned("__torch_dispatch__"),
             new_empty_strided = interned("new_empty_strided");
};

const attachment* attached = nullptr;

/// The private function by which Inductor's code allocates on the current device, past the
/// dispatcher, or `None`.
nb::handle find_quick_empty() {
  nb::object found = nb::module_::import_("torch");
  for (const char* name :
       {"_C", "_dynamo", "guards", on_gpu ? "_empty_strided_cuda" : "_empty_strided_cpu"}) {
    found = nb::getattr(found, name, nb::none());
  }
  return found.release();
}

nb::object checked_result(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

bool attribute_holds(nb::handle tensor, nb::handle name) {
  return nb::getattr(tensor, name).is(Py_True);
}

bool method_holds(nb::handle tensor, nb::handle name) {
  return checked_result(PyObject_CallMethodNoArgs(tensor.ptr(), name.ptr())).is(Py_True);
}

std::span<const std::int64_t> per_axis_of(const dltensor& tensor, const std::int64_t* values) {
  return {values, static_cast<std::size_t>(tensor.ndim)};
}

std::optional<dltensor> describe_if_plain(nb::handle tensor) {
  const attachment& torch = *attached;
  const nb::handle type = tensor.type();
  if (!type.is(torch.tensor) && !type.is(torch.parameter) &&
      !nb::getattr(type, torch.dispatch).is(nb::getattr(torch.tensor, torch.dispatch))) {
    return {};
  }
  if (!attribute_holds(tensor, torch.is_cpu) && !attribute_holds(tensor, torch.is_cuda)) return {};
  if (method_holds(tensor, torch.is_neg)) return {};
  if (torch.has_named_tensors && method_holds(tensor, torch.has_names)) return {};
  dltensor described;
  if (torch.table->describe(tensor.ptr(), &described) != 0) {  // a sparse, nested or batched one
    PyErr_Clear();
    return {};
  }
  // Functional wrappers and lazy zeros have elements, but no memory.
  const auto sizes = per_axis_of(described, described.shape);
  if (described.data == nullptr && std::ranges::find(sizes, 0) == sizes.end()) return {};
  return described;
}

/// Each value is written as a letter for its type, and then its contents.
class signature_writer {
 public:
  signature_writer() { bytes_.reserve(512); }

  bool add(nb::handle value) {
    PyObject* object = value.ptr();
    if (value.is_none() || PyBool_Check(object)) return put('c', object);
    if (PyFloat_CheckExact(object)) return put('f', PyFloat_AS_DOUBLE(object));
    if (PyLong_CheckExact(object)) {
      int overflow = 0;
      return put('i', PyLong_AsLongLongAndOverflow(object, &overflow)) && overflow == 0;
    }
    if (PyUnicode_CheckExact(object)) {
      const std::string_view text = nb::borrow<nb::str>(value).c_str();
      return put('s', text.size()) && append(std::span(text));
    }
    if (is_list_or_tuple(value)) {
      const std::span items(PySequence_Fast_ITEMS(object), nb::len(value));
      return put('t', items.size()) &&
             std::ranges::all_of(items, [&](PyObject* item) { return add(item); });
    }
    return is_tensor(value) && add_tensor(value);
  }

  nb::bytes bytes() const { return nb::bytes(bytes_.data(), bytes_.size()); }

 private:
  bool add_tensor(nb::handle tensor) {
    const std::optional<dltensor> given = describe_if_plain(tensor);
    if (!given || given->ndim == 0) return false;  // one without axes may stand for a number
    return put(attribute_holds(tensor, attached->requires_grad) ? 'G' : 'T', given->ndim) &&
           put('d', given->device) && put('e', given->dtype) &&
           append(per_axis_of(*given, given->shape)) && append(per_axis_of(*given, given->strides));
  }

  template <class Value>
  bool put(char letter, const Value& value) {
    bytes_ += letter;
    return append(std::span(&value, 1));
  }

  template <class Value>
  bool append(std::span<Value> values) {
    bytes_.append(reinterpret_cast<const char*>(values.data()), values.size_bytes());
    return true;
  }

  std::string bytes_;
};

}  // namespace

bool attach(nb::handle torch, std::uintptr_t pool) {
  constexpr const char* label = "dlpack_exchange_api";
  nb::object tensor = torch.attr("Tensor");
  const nb::object capsule = nb::getattr(tensor, "__dlpack_c_exchange_api__", nb::none());
  if (PyCapsule_IsValid(capsule.ptr(), label) == 0) return false;
  const auto* table = static_cast<exchange_table*>(PyCapsule_GetPointer(capsule.ptr(), label));
  while (table != nullptr && table->major != 1) table = table->older;
  if (table == nullptr || table->describe == nullptr) return false;

  const auto kept = [](nb::object object) { return object.release(); };
  static attachment found{.table = table,
                          .pool = pool,
                          .tensor = kept(tensor),
                          .parameter = kept(torch.attr("nn").attr("Parameter")),
                          .get_num_threads = kept(torch.attr("get_num_threads")),
                          .dtype_keyword = kept(nb::make_tuple(interned("dtype"))),
                          .has_named_tensors = nb::hasattr(tensor, "has_names")};
  std::ranges::transform(elements, found.dtypes.begin(),
                         [&](const element_info& type) { return kept(torch.attr(type.name)); });
  attached = &found;
  return true;
}

bool is_tensor(nb::handle object) {
  return PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject*>(attached->tensor.ptr()));
}

dltensor describe(nb::handle tensor) {
  dltensor described;
  if (attached->table->describe(tensor.ptr(), &described) != 0) throw nb::python_error();
  return described;
}

nb::object empty(nb::handle like, const shape& sizes, const shape& strides, element type) {
  const nb::tuple size_tuple = tuple_of(sizes);
  const nb::tuple stride_tuple = tuple_of(strides);
  const std::array arguments{like.ptr(), size_tuple.ptr(), stride_tuple.ptr(),
                             attached->dtypes.at(static_cast<std::size_t>(type)).ptr()};
  static const nb::handle quick = find_quick_empty();
  const auto [device_type, device] = describe(like).device;
  if (!quick.is_none() && like.type().is(attached->tensor) && device_type == own_device_type &&
      is_current(device))
    return checked_result(PyObject_Vectorcall(quick.ptr(), arguments.data() + 1, 3, nullptr));
  return checked_result(PyObject_VectorcallMethod(attached->new_empty_strided.ptr(),
                                                  arguments.data(), arguments.size() - 1,
                                                  attached->dtype_keyword.ptr()));
}

placement place(int device) {
  placement where{
      .threads = 0, .pool = attached->pool, .device = device, .stream = 0, .wait = false};
  if constexpr (on_gpu) {
    void* stream = nullptr;
    if (attached->table->current_stream(own_device_type, device, &stream) != 0) {
      throw nb::python_error();
    }
    where.stream = reinterpret_cast<std::uintptr_t>(stream);
  } else {
    where.threads = nb::cast<int>(attached->get_num_threads());
  }
  return where;
}

nb::object needs_gradient(const nb::tuple& arguments) {
  bool needed = false;
  for (const nb::handle argument : arguments) {
    if (!is_tensor(argument)) continue;
    if (!describe_if_plain(argument)) return nb::none();
    needed = needed || attribute_holds(argument, attached->requires_grad);
  }
  return nb::bool_(needed);
}

bool is_under(nb::handle object, const nb::tuple& floors) {
  if (!object.type().is(attached->tensor)) return false;
  dltensor given;
  if (attached->table->describe(object.ptr(), &given) != 0) {
    PyErr_Clear();
    return false;
  }
  std::uint64_t elements = 1;
  for (const std::int64_t size : per_axis_of(given, given.shape))
    elements *= static_cast<std::uint64_t>(size);
  const bool is_cuda = given.device.device_type == nb::device::cuda::value;
  return elements < nb::cast<std::uint64_t>(floors[is_cuda ? 1 : 0]);
}

nb::object signature(const nb::tuple& arguments, const nb::dict& keywords) {
  signature_writer writer;
  if (!writer.add(arguments)) return nb::none();
  for (const auto [name, value] : keywords) {
    if (!writer.add(name) || !writer.add(value)) return nb::none();
  }
  return writer.bytes();
}

}  // namespace gradkern::python::pytorch
