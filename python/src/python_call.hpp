// A call whose arguments are a Python dictionary.
#pragma once

#include <string>
#include <vector>

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include "call.hpp"

namespace gradkern::python {

namespace nb = nanobind;

class python_call final : public call {
 public:
  /// `provide(shape, dtype, strides)` gives each result's array, and `library` is a
  /// `gradkern._libraries.Library`.
  python_call(const char* operation, nb::dict arguments, nb::handle provide, nb::handle library);

  const char* operation() const override { return operation_; }
  placement place() const override;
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

  std::optional<array> result(const shape& sizes, element type, layout order) override;
  void* scratch(std::size_t bytes) override;
  void reply(const shape& sizes) override;
  void reply(const mean_result& convergence) override;
  void run(detail::callback<void()> work) override;

  const nb::object& answer() const { return answer_; }

 private:
  using imported = nb::ndarray<nb::ro>;

  struct named {
    const char* name;
    nb::handle value;
  };

  nb::handle find(const char* name);
  imported import(const char* name, nb::handle object, access use) const;
  array checked(const char* name, const imported& given, element type);
  void refuse_unknown_names() const;
  [[noreturn]] void refuse_type(const std::string& what) const;
  [[noreturn]] void expected(const char* name, const char* what);

  const char* operation_;
  nb::dict dictionary_;
  nb::handle provide_;
  nb::handle library_;
  std::vector<named> arguments_;
  std::vector<const char*> asked_;
  const char* first_name_ = "";
  imported first_;              // sets the dtype and the device. A capsule can be read only once.
  std::vector<imported> held_;  // keeps every array alive while the GIL is released
  nb::object answer_ = nb::none();
};

}  // namespace gradkern::python
