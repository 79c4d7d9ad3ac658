#include "array_call.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "dlpack.hpp"

namespace gradkern::python {
namespace {

bool same(const char* a, const char* b) {
  return std::strcmp(a, b) == 0;
}

}  // namespace

array_call::array_call(const char* operation, nb::dict arguments, nb::handle provide,
                       nb::handle library)
    : python_call(operation),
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

placement array_call::place() const {
  const auto given = nb::borrow<nb::tuple>(library_.attr("placement"));
  return {.threads = nb::cast<int>(given[0]),
          .pool = nb::cast<std::uintptr_t>(given[1]),
          .device = device(),
          .stream = nb::cast<std::uintptr_t>(given[2]),
          .wait = nb::cast<bool>(given[3])};
}

std::optional<array> array_call::result(const shape& sizes, element type, layout order) {
  detail::check_sizes(operation(), "the result", sizes);
  nb::object strides = nb::none();
  if (order != channels_first) strides = tuple_of(detail::dense_strides(sizes, order));
  const nb::object provided = provide_(tuple_of(sizes), info_of(type).name, strides);
  if (provided.is_none()) return {};
  return output(provided, sizes, type);
}

void* array_call::scratch(std::size_t bytes) {
  const nb::gil_scoped_acquire held;
  return output(library_.attr("scratch")(bytes), {bytes}, element::uint8).data;
}

void array_call::reply(const shape& sizes) {
  refuse_unknown_names();
  python_call::reply(sizes);
}

void array_call::run(detail::callback<void()> work) {
  refuse_unknown_names();
  python_call::run(work);
}

python_call::named array_call::first_array() const {
  const auto first =
      std::ranges::find_if(arguments_, [](const named& given) { return !given.value.is_none(); });
  if (first == arguments_.end()) refuse_type("no array was given");
  return *first;
}

nb::handle array_call::find(const char* name) {
  if (asked_.empty() || asked_.back() != name) asked_.push_back(name);
  const auto found =
      std::ranges::find_if(arguments_, [&](const named& given) { return same(given.name, name); });
  return found == arguments_.end() ? nb::handle(Py_None) : found->value;
}

dltensor array_call::import(const char* name, nb::handle object, access use) {
  const imported& given = held_.emplace_back(in_place(name, object, use));
  // NOLINTBEGIN(cppcoreguidelines-pro-type-const-cast): `in_place` has checked what is written
  return {.data = const_cast<void*>(given.data()),
          .device = {given.device_type(), given.device_id()},
          .ndim = static_cast<std::int32_t>(given.ndim()),
          .dtype = given.dtype(),
          .shape = const_cast<std::int64_t*>(given.shape_ptr()),
          .strides = const_cast<std::int64_t*>(given.stride_ptr())};
  // NOLINTEND(cppcoreguidelines-pro-type-const-cast)
}

array_call::imported array_call::in_place(const char* name, nb::handle object, access use) const {
  using detail::message;
  constexpr bool convert = false;  // which would copy
  if (nb::ndarray<> writable; use == access::write && nb::try_cast(object, writable, convert)) {
    if (writable.is_valid()) return imported(writable);
  }
  if (imported readable; nb::try_cast(object, readable, convert) && readable.is_valid()) {
    if (use == access::write) detail::refuse(operation(), name, " is read-only");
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

void array_call::refuse_unknown_names() const {
  for (const named& given : arguments_) {
    if (std::ranges::none_of(asked_, [&](const char* name) { return same(name, given.name); })) {
      refuse_type(detail::message("there is no argument '", given.name, "'"));
    }
  }
}

}  // namespace gradkern::python
