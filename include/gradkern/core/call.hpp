// The checks that every call makes before it writes.
#pragma once

#include <initializer_list>

#include "gradkern/core/backend.hpp"
#include "gradkern/core/error.hpp"
#include "gradkern/core/overlap.hpp"
#include "gradkern/core/view.hpp"

namespace gradkern::detail {

/// An argument of a call, under the name that the caller knows it by.
struct operand {
  template <class T>
  [[gnu::noinline]] operand(const char* label, const view<T>& given)
      : name(label), memory{given.data(), sizeof(T), given.sizes(), given.strides()} {}
  template <class T>
  operand(const char* label, const optional_view<T>& given) : name(label) {
    if (given) *this = operand(label, *given);
  }

  const char* name;
  footprint memory{nullptr, 1, {0}, {0}};
};

/// Whether an output may be exactly one of the inputs.
enum class in_place { refused, allowed };

inline void expect_shape(const char* operation, const char* name, const shape& given,
                         const shape& expected, const char* reason = "") {
  if (given != expected) refuse(operation, name, " is ", given, ", but must be ", expected, reason);
}

[[gnu::noinline]] inline void expect_apart(const char* operation, const operand& written,
                                           const operand& other) {
  const overlap found = overlap_between(written.memory, other.memory);
  if (found == overlap::no) return;
  refuse(operation, written.name, found == overlap::yes ? " overlaps " : " may overlap ",
         other.name, " in memory, but must lie apart from it");
}

/// The body of `check_memory`, which is no template, so that all calls share its code.
inline void check_operands(const char* operation, const workspace& space,
                           std::initializer_list<operand> inputs,
                           std::initializer_list<operand> outputs, in_place rule) {
  if (is_dry_run(space)) return;
  const operand scratch("the workspace", view(space.data(), {space.size()}));
  const auto expect_data = [&](const operand& given) {
    if (given.memory.data == nullptr && given.memory.sizes.count() > 0) {
      refuse(operation, given.name, " is ", given.memory.sizes, ", but its data pointer is null");
    }
  };
  expect_data(scratch);
  for (const auto& list : {inputs, outputs}) {
    for (const operand& given : list) {
      expect_data(given);
      expect_apart(operation, scratch, given);
    }
  }
  for (const operand* out = outputs.begin(); out != outputs.end(); ++out) {
    if (const overlap found = overlap_within(out->memory); found != overlap::no) {
      refuse(operation, out->name, " is ", out->memory.sizes, " with strides ", out->memory.strides,
             found == overlap::yes ? ", which overlaps" : ", which may overlap",
             " itself, but each element of an output needs its own memory");
    }
    for (const operand& in : inputs) {
      if (rule == in_place::allowed && same_elements(out->memory, in.memory)) continue;
      expect_apart(operation, *out, in);
    }
    for (const operand* other = outputs.begin(); other != out; ++other) {
      expect_apart(operation, *out, *other);
    }
  }
}

/// Refuses null data, and outputs that overlap themselves, each other, an input or the workspace.
template <backend On>
void check_memory(const char* operation, const On& on, std::initializer_list<operand> inputs,
                  std::initializer_list<operand> outputs, in_place rule = in_place::refused) {
  if constexpr (requires { on.workspace; }) {
    check_operands(operation, on.workspace, inputs, outputs, rule);
  } else {
    check_operands(operation, {}, inputs, outputs, rule);
  }
}

}  // namespace gradkern::detail
