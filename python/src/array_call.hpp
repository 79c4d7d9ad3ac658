// A call by keywords, on the arrays of any library.
#pragma once

#include <vector>

#include "python_call.hpp"

namespace gradkern::python {

class array_call final : public python_call {
 public:
  /// `provide(shape, dtype, strides)` gives each result's array, and `library` is a
  /// `gradkern._libraries.Library`.
  array_call(const char* operation, nb::dict arguments, nb::handle provide, nb::handle library);

  placement place() const override;
  std::optional<array> result(const shape& sizes, element type, layout order) override;
  void* scratch(std::size_t bytes) override;
  using python_call::reply;
  void reply(const shape& sizes) override;
  void run(detail::callback<void()> work) override;

 protected:
  named first_array() const override;
  nb::handle find(const char* name) override;
  dltensor import(const char* name, nb::handle object, access use) override;

 private:
  using imported = nb::ndarray<nb::ro>;

  imported in_place(const char* name, nb::handle object, access use) const;
  void refuse_unknown_names() const;

  nb::dict dictionary_;
  nb::handle provide_;
  nb::handle library_;
  std::vector<named> arguments_;
  std::vector<const char*> asked_;
  std::vector<imported> held_;  // keeps every array alive while the GIL is released
};

}  // namespace gradkern::python
