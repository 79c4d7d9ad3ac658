#include "python_call.hpp"

#include <algorithm>
#include <cstring>
#include <span>
#include <utility>

#include "dlpack.hpp"

namespace gradkern::python {
namespace {

using detail::message;

bool same(const char* a, const char* b) {
  return std::strcmp(a, b) == 0;
}

nb::object tuple_of(const shape& values) {
  nb::list items;
  for (const index_t value : values) items.append(value);
  return nb::tuple(items);
}

std::string name_of(nb::dlpack::dtype type) {
  constexpr std::array kinds{"int", "uint", "float", "handle", "bfloat", "complex"};
  if (type.code == static_cast<std::uint8_t>(nb::dlpack::dtype_code::Bool)) return "bool";
  return message(type.code < kinds.size() ? kinds.at(type.code) : "float", int{type.bits});
}

std::string device_of(const nb::ndarray<nb::ro>& given) {
  if (given.device_type() == nb::device::cpu::value) return "the CPU";
  if (given.device_type() == nb::device::cuda::value) return message("GPU ", given.device_id());
  return message("a device of DLPack type ", given.device_type());
}

bool is_reachable(int device_type) {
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

bool is_array(nb::handle object) {
  if (PyLong_Check(object.ptr()) || PyFloat_Check(object.ptr()) || PyTuple_Check(object.ptr())) {
    return false;  // at once, since a missing attribute is slow
  }
  return PyCapsule_CheckExact(object.ptr()) || nb::hasattr(object, "__dlpack__");
}

}  // namespace

python_call::python_call(const char* operation, nb::dict arguments, nb::handle provide,
                         nb::handle library)
    : operation_(operation),
      dictionary_(std::move(arguments)),
      provide_(provide),
      library_(library) {
  arguments_.reserve(dictionary_.size());
  asked_.reserve(32);
  held_.reserve(8);
  for (const auto [name, value] : dictionary_) {
    arguments_.push_back({nb::borrow<nb::str>(name).c_str(), value});
  }
}

placement python_call::place() const {
  const auto given = nb::borrow<nb::tuple>(library_.attr("placement"));
  return {.threads = nb::cast<int>(given[0]),
          .pool = nb::cast<std::uintptr_t>(given[1]),
          .device = first_.device_id(),
          .stream = nb::cast<std::uintptr_t>(given[2]),
          .wait = nb::cast<bool>(given[3])};
}

element python_call::dtype(std::initializer_list<element> accepted) {
  const auto first =
      std::ranges::find_if(arguments_, [](const named& given) { return !given.value.is_none(); });
  if (first == arguments_.end()) refuse_type("no array was given");
  first_name_ = first->name;
  first_ = import(first->name, first->value, access::read);
  if (!is_reachable(first_.device_type())) {
    detail::refuse(operation_, first_name_, " is on ", device_of(first_),
                   ", but must be on the CPU or an NVIDIA GPU");
  }
  for (const element type : accepted) {
    if (info_of(type).dtype() == first_.dtype()) return type;
  }
  refuse_type(message(first_name_, " is ", name_of(first_.dtype()), ", but must be ",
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
  return checked(name, same(name, first_name_) ? first_ : import(name, value, use), type);
}

array python_call::argument_of_either(const char* name, element type, element other, access use) {
  const imported given = import(name, find(name), use);
  if (given.dtype() == info_of(other).dtype()) return checked(name, given, other);
  if (given.dtype() != info_of(type).dtype() && type != other) {
    refuse_type(message(name, " is ", name_of(given.dtype()), ", but must be ", info_of(type).name,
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
  const nb::handle given = find(name);
  if (!nb::isinstance<nb::sequence>(given) || nb::isinstance<nb::str>(given)) return {number(name)};
  std::vector<double> values;
  for (const nb::handle item : given) {
    if (!nb::try_cast(item, values.emplace_back())) expected(name, "a sequence of numbers");
  }
  return values;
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
  if (nb::try_cast(given, value)) return {value};
  if (!nb::isinstance<nb::sequence>(given) || nb::isinstance<nb::str>(given)) expected(name, form);
  shape values;
  for (const nb::handle item : given) {
    if (!nb::try_cast(item, value)) expected(name, form);
    values.push_back(value);
  }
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
  if (given(name) == kind::word) expected(name, "True or False");
  return static_cast<bool>(nb::bool_(find(name)));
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

std::optional<array> python_call::result(const shape& sizes, element type, layout order) {
  detail::check_sizes(operation_, "the result", sizes);
  const nb::object strides =
      order == channels_first ? nb::none() : tuple_of(detail::dense_strides(sizes, order));
  const nb::object provided = provide_(tuple_of(sizes), info_of(type).name, strides);
  if (provided.is_none()) return {};
  const array out = checked("out", import("out", provided, access::write), type);
  if (out.sizes != sizes) detail::refuse(operation_, "out is ", out.sizes, ", but must be ", sizes);
  return out;
}

void* python_call::scratch(std::size_t bytes) {
  const nb::gil_scoped_acquire held;
  const nb::object memory = library_.attr("scratch")(bytes);
  return checked("scratch", import("scratch", memory, access::write), element::uint8).data;
}

void python_call::reply(const shape& sizes) {
  refuse_unknown_names();
  answer_ = tuple_of(sizes);
}

void python_call::reply(const mean_result& convergence) {
  answer_ = nb::make_tuple(convergence.iterations, convergence.residual, convergence.converged);
}

void python_call::run(detail::callback<void()> work) {
  refuse_unknown_names();
  const nb::gil_scoped_release released;
  work();
}

nb::handle python_call::find(const char* name) {
  if (asked_.empty() || asked_.back() != name) asked_.push_back(name);
  const auto found =
      std::ranges::find_if(arguments_, [&](const named& given) { return same(given.name, name); });
  return found == arguments_.end() ? nb::handle(Py_None) : found->value;
}

python_call::imported python_call::import(const char* name, nb::handle object, access use) const {
  constexpr bool convert = false;  // which would copy
  if (nb::ndarray<> writable; use == access::write && nb::try_cast(object, writable, convert)) {
    if (writable.is_valid()) return imported(writable);
  }
  if (imported readable; nb::try_cast(object, readable, convert) && readable.is_valid()) {
    if (use == access::write) detail::refuse(operation_, name, " is read-only");
    return readable;
  }
  if (!is_array(object)) {
    refuse_type(message(name, " is of type ", nb::inst_name(object).c_str(),
                        ", but must be a NumPy array or another that has __dlpack__"));
  }
  refuse_type(message(name, " cannot be read in place. Its dtype is ",
                      nb::str(nb::getattr(object, "dtype", nb::str("unknown"))).c_str(),
                      ", and it needs plain numbers in this machine's byte order, with strides of "
                      "whole elements: copy it, as with astype(\"float32\")"));
}

array python_call::checked(const char* name, const imported& given, element type) {
  const element_info& wanted = info_of(type);
  if (given.dtype() != wanted.dtype()) {
    refuse_type(message(name, " is ", name_of(given.dtype()), ", but must be ", wanted.name,
                        wanted.dtype() == first_.dtype() ? message(", like ", first_name_) : ""));
  }
  if (!is_reachable(given.device_type()) || (on_gpu && given.device_id() != first_.device_id())) {
    detail::refuse(operation_, name, " is on ", device_of(given), ", but ", first_name_, " is on ",
                   device_of(first_));
  }
  if (given.ndim() > max_rank) {
    detail::refuse(operation_, name, " has ", given.ndim(), " axes, but may have ", max_rank);
  }
  if (given.size() > 0 && reinterpret_cast<std::uintptr_t>(given.data()) % wanted.bytes() != 0) {
    detail::refuse(operation_, name, " is not aligned to the ", wanted.bytes(),
                   " bytes of an element: copy it");
  }
  held_.push_back(given);
  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): `import` has checked what is written
  return {.data = const_cast<void*>(given.data()),
          .sizes = std::span(given.shape_ptr(), given.ndim()),
          .strides = std::span(given.stride_ptr(), given.ndim()),
          .type = type};
}

void python_call::refuse_unknown_names() const {
  for (const named& given : arguments_) {
    if (std::ranges::none_of(asked_, [&](const char* name) { return same(name, given.name); })) {
      refuse_type(message("there is no argument '", given.name, "'"));
    }
  }
}

void python_call::refuse_type(const std::string& what) const {
  throw nb::type_error(message(operation_, ": ", what).c_str());
}

void python_call::expected(const char* name, const char* what) {
  const std::string value = given(name) == kind::array ? "an array" : nb::repr(find(name)).c_str();
  refuse_type(message(name, " is ", value, ", but must be ", what));
}

}  // namespace gradkern::python
