// A call by position, on PyTorch's tensors. It enters no Python code.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "operation.hpp"
#include "python_call.hpp"

namespace gradkern::python {

/// An operation, with the order in which its arguments will come.
struct bound_operation {
  /// Past the end, for an argument that never comes. Operations name theirs by literals, so each
  /// name is compared once, and is then known by its address.
  std::size_t position_of(const char* argument);

  const char* name;
  const operation* body;
  std::vector<std::string> arguments;
  std::vector<std::pair<const char*, std::size_t>> positions{};  // NOLINT(*-redundant-member-init)
};

class tensor_call final : public python_call {
 public:
  /// The first of `arguments` is a tensor. For each result, `outs` has a new dense tensor for it,
  /// `True` to have one made, or `False` if it is not wanted.
  tensor_call(bound_operation& bound, const nb::tuple& outs, const nb::tuple& arguments);

  placement place() const override;
  std::optional<array> result(const shape& sizes, element type, layout order) override;
  void* scratch(std::size_t bytes) override;

  /// A tensor or `None` for each of `outs`.
  const nb::list& results() const { return results_; }

 protected:
  named first_array() const override;
  nb::handle find(const char* name) override;
  dltensor import(const char* name, nb::handle object, access use) override;

 private:
  bound_operation* bound_;
  nb::tuple outs_, arguments_;
  nb::list results_;
  std::vector<nb::object> scratch_;
};

}  // namespace gradkern::python
