// A call whose arguments are Python objects. Its two kinds differ in how they find an argument,
// read an array and make a result: see array_call.hpp and tensor_call.hpp.
#pragma once

#include <string>
#include <vector>

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include "call.hpp"

namespace gradkern::python {

namespace nb = nanobind;
using nb::dlpack::dltensor;

inline bool is_list_or_tuple(nb::handle object) {
  return PyList_Check(object.ptr()) || PyTuple_Check(object.ptr());
}

bool is_array(nb::handle object);
nb::tuple tuple_of(const shape& values);

class python_call : public call {
 public:
  explicit python_call(const char* operation) : operation_(operation) {}

  const char* operation() const override { return operation_; }
  element dtype(std::initializer_list<element> accepted) override;

  kind given(const char* name) override;
  array argument(const char* name, element type, access use) override;
  array argument_of_either(const char* name, element type, element other, access use) override;
  double number(const char* name) override;
  std::vector<double> numbers(const char* name) override;
  int integer(const char* name) override;
  shape integers(const char* name) override;
  clamp_range range(const char* name) override;
  bool flag(const char* name) override;
  int choice(const char* name, std::initializer_list<std::string_view> words) override;

  void reply(const shape& sizes) override;
  void reply(const mean_result& convergence) override;
  void run(detail::callback<void()> work) override;

  const nb::object& answer() const { return answer_; }

 protected:
  struct named {
    const char* name;
    nb::handle value;
  };

  /// The argument that sets the dtype and the device.
  virtual named first_array() const = 0;
  /// `None` for an argument that was not given.
  virtual nb::handle find(const char* name) = 0;
  /// The memory stays valid until the call ends.
  virtual dltensor import(const char* name, nb::handle object, access use) = 0;

  int device() const { return first_.device.device_id; }
  array output(nb::handle object, const shape& sizes, element type);
  [[noreturn]] void refuse_type(const std::string& what) const;

 private:
  array checked(const char* name, const dltensor& given, element type) const;
  [[noreturn]] void expected(const char* name, const char* what);

  const char* operation_;
  const char* first_name_ = "";
  nb::handle first_object_;
  dltensor first_;  // kept, since a capsule can be read only once
  nb::object answer_ = nb::none();
};

}  // namespace gradkern::python
