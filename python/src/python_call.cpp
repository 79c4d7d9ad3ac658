#include "python_call.hpp"

#include <algorithm>
#include <span>

#include "dlpack.hpp"

namespace gradkern::python {
namespace {

using detail::message;

std::string name_of(nb::dlpack::dtype type) {
  constexpr std::array kinds{"int", "uint", "float", "handle", "bfloat", "complex"};
  if (type.code == static_cast<std::uint8_t>(nb::dlpack::dtype_code::Bool)) return "bool";
  return message(type.code < kinds.size() ? kinds.at(type.code) : "float", int{type.bits});
}

std::string device_of(const dltensor& given) {
  const auto [type, index] = given.device;
  if (type == nb::device::cpu::value) return "the CPU";
  if (type == nb::device::cuda::value) return message("GPU ", index);
  return message("a device of DLPack type ", type);
}

bool is_reachable(const dltensor& given) {
  const int device_type = given.device.device_type;
  return device_type == own_device_type || device_type == nb::device::cuda_managed::value ||
         (!on_gpu && device_type == nb::device::cuda_host::value);
}

/// "a, b or c"
template <class Items, class Name>
std::string one_of(const Items& items, const Name& name) {
  std::string text;
  std::size_t left = std::size(items);
  for (const auto& item : items) {
    --left;
    text += name(item);
    text += left > 1 ? ", " : left == 1 ? " or " : "";
  }
  return text;
}

/// False if `object` is no sequence. A string does not count as one.
template <class Visit>
bool for_each_item(nb::handle object, const Visit& visit) {
  if (!nb::isinstance<nb::sequence>(object) || nb::isinstance<nb::str>(object)) return false;
  for (const nb::handle item : object) visit(item);
  return true;
}

}  // namespace

bool is_array(nb::handle object) {
  if (PyLong_Check(object.ptr()) || PyFloat_Check(object.ptr()) || is_list_or_tuple(object)) {
    return false;  // at once, since a missing attribute is slow
  }
  return PyCapsule_CheckExact(object.ptr()) || nb::hasattr(object, "__dlpack__");
}

nb::tuple tuple_of(const shape& values) {
  auto items = nb::steal<nb::tuple>(PyTuple_New(values.rank()));
  if (!items.is_valid()) throw nb::python_error();
  for (int i = 0; i < values.rank(); ++i) {
    PyTuple_SET_ITEM(items.ptr(), i, nb::int_(values[i]).release().ptr());
  }
  return items;
}

element python_call::dtype(std::initializer_list<element> accepted) {
  const named first = first_array();
  first_name_ = first.name;
  first_object_ = first.value;
  first_ = import(first.name, first.value, access::read);
  if (!is_reachable(first_)) {
    detail::refuse(operation_, first_name_, " is on ", device_of(first_),
                   ", but must be on the CPU or an NVIDIA GPU");
  }
  for (const element type : accepted) {
    if (info_of(type).dtype() == first_.dtype) return type;
  }
  refuse_type(message(first_name_, " is ", name_of(first_.dtype), ", but must be ",
                      one_of(accepted, [](element type) { return info_of(type).name; })));
}

kind python_call::given(const char* name) {
  const nb::handle value = find(name);
  if (value.is_none()) return kind::absent;
  if (nb::isinstance<nb::str>(value)) return kind::word;
  return is_array(value) ? kind::array : kind::other;
}

array python_call::argument(const char* name, element type, access use) {
  const nb::handle value = find(name);
  return checked(name,
                 value.is(first_object_) && use == access::read ? first_ : import(name, value, use),
                 type);
}

array python_call::argument_of_either(const char* name, element type, element other, access use) {
  const dltensor given = import(name, find(name), use);
  if (given.dtype == info_of(other).dtype()) return checked(name, given, other);
  if (given.dtype != info_of(type).dtype() && type != other) {
    refuse_type(message(name, " is ", name_of(given.dtype), ", but must be ", info_of(type).name,
                        " or ", info_of(other).name));
  }
  return checked(name, given, type);
}

double python_call::number(const char* name) {
  double value = 0;
  const nb::handle given = find(name);
  if (PyBool_Check(given.ptr()) || !nb::try_cast(given, value)) expected(name, "a number");
  return value;
}

std::vector<double> python_call::numbers(const char* name) {
  std::vector<double> values;
  const bool is_sequence = for_each_item(find(name), [&](nb::handle item) {
    if (!nb::try_cast(item, values.emplace_back())) expected(name, "a sequence of numbers");
  });
  return is_sequence ? values : std::vector{number(name)};
}

int python_call::integer(const char* name) {
  int value = 0;
  if (!nb::try_cast(find(name), value)) expected(name, "an integer of 32 bits");
  return value;
}

shape python_call::integers(const char* name) {
  constexpr const char* form = "an integer or a sequence of integers";
  const nb::handle given = find(name);
  index_t value = 0;
  if (!is_list_or_tuple(given) && nb::try_cast(given, value)) return {value};
  shape values;
  const bool is_sequence = for_each_item(given, [&](nb::handle item) {
    if (!nb::try_cast(item, value)) expected(name, form);
    values.push_back(value);
  });
  if (!is_sequence) expected(name, form);
  return values;
}

clamp_range python_call::range(const char* name) {
  const nb::handle given = find(name);
  const auto read_end = [&](int i, double& end) {
    const nb::object item = given[i];
    return item.is_none() || nb::try_cast(item, end);
  };
  clamp_range ends;
  if (!nb::isinstance<nb::sequence>(given) || nb::len(given) != 2 || !read_end(0, ends.min) ||
      !read_end(1, ends.max)) {
    expected(name, "a pair (min, max), each a number or None");
  }
  return ends;
}

bool python_call::flag(const char* name) {
  const nb::handle value = find(name);
  if (nb::isinstance<nb::str>(value)) expected(name, "True or False");
  return static_cast<bool>(nb::bool_(value));
}

int python_call::choice(const char* name, std::initializer_list<std::string_view> words) {
  const nb::handle value = find(name);
  const auto* found = nb::isinstance<nb::str>(value)
                          ? std::ranges::find(words, std::string_view(nb::str(value).c_str()))
                          : words.end();
  if (found == words.end()) {
    detail::refuse(operation_, name, " is ", nb::repr(value).c_str(), ", but must be ",
                   one_of(words, [](std::string_view word) { return message("'", word, "'"); }));
  }
  return static_cast<int>(found - words.begin());
}

void python_call::reply(const shape& sizes) {
  answer_ = tuple_of(sizes);
}

void python_call::reply(const mean_result& convergence) {
  answer_ = nb::make_tuple(convergence.iterations, convergence.residual, convergence.converged);
}

void python_call::run(detail::callback<void()> work) {
  const nb::gil_scoped_release released;
  work();
}

array python_call::checked(const char* name, const dltensor& given, element type) const {
  const element_info& wanted = info_of(type);
  if (given.dtype != wanted.dtype()) {
    refuse_type(message(name, " is ", name_of(given.dtype), ", but must be ", wanted.name,
                        wanted.dtype() == first_.dtype ? message(", like ", first_name_) : ""));
  }
  if (!is_reachable(given) || (on_gpu && given.device.device_id != device())) {
    detail::refuse(operation_, name, " is on ", device_of(given), ", but ", first_name_, " is on ",
                   device_of(first_));
  }
  if (given.ndim > max_rank) {
    detail::refuse(operation_, name, " has ", given.ndim, " axes, but may have ", max_rank);
  }
  const auto rank = static_cast<std::size_t>(given.ndim);
  const array read{.data = static_cast<std::byte*>(given.data) + given.byte_offset,
                   .sizes = std::span(given.shape, rank),
                   .strides = std::span(given.strides, rank),
                   .type = type};
  if (reinterpret_cast<std::uintptr_t>(read.data) % wanted.bytes() != 0 && read.sizes.count() > 0) {
    detail::refuse(operation_, name, " is not aligned to the ", wanted.bytes(),
                   " bytes of an element: copy it");
  }
  return read;
}

array python_call::output(nb::handle object, const shape& sizes, element type) {
  const array out = checked("out", import("out", object, access::write), type);
  if (out.sizes != sizes) detail::refuse(operation_, "out is ", out.sizes, ", but must be ", sizes);
  return out;
}

void python_call::refuse_type(const std::string& what) const {
  throw nb::type_error(message(operation_, ": ", what).c_str());
}

void python_call::expected(const char* name, const char* what) {
  const std::string value = given(name) == kind::array ? "an array" : nb::repr(find(name)).c_str();
  refuse_type(message(name, " is ", value, ", but must be ", what));
}

}  // namespace gradkern::python
