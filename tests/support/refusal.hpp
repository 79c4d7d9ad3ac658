// Checks that a bad call is refused, with its cause, before it writes.
#pragma once

#include <initializer_list>
#include <string>

#include "support/catch.hpp"
#include "support/tensors.hpp"

namespace test {

/// `call()` must throw `gk::invalid_argument` with each of `phrases` in its message.
template <class Call>
void check_refused(const Call& call, std::initializer_list<const char*> phrases) {
  std::string what = "(nothing was thrown)";
  try {
    call();
  } catch (const gk::invalid_argument& error) {
    what = error.what();
  }
  for (const char* phrase : phrases) {
    INFO("expected \"" << phrase << "\" in: " << what);
    CHECK(what.find(phrase) != std::string::npos);
  }
}

/// The same, and `output` must keep its bits.
template <class T, class Call>
void check_refused(const gk::view<T>& output, Call call,
                   std::initializer_list<const char*> phrases) {
  const gk::tensor<double> before = values_of(output);
  check_refused(call, phrases);
  CHECK(same_bits(output, before));
}

}  // namespace test
