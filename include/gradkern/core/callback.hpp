// A function to call back, without a template.
#pragma once

#include <concepts>

namespace gradkern::detail {

template <class Signature>
class callback;

/// Refers to a lambda, which must outlive it. A loop that takes one is compiled once and not for
/// each of its bodies, which is right wherever a step is worth far more than a call.
template <class Result, class... Arguments>
class callback<Result(Arguments...)> {
 public:
  template <std::invocable<Arguments...> Body>
  callback(const Body& body)
      : body_(&body), call_([](const void* erased, Arguments... arguments) -> Result {
          return (*static_cast<const Body*>(erased))(arguments...);
        }) {}

  Result operator()(Arguments... arguments) const { return call_(body_, arguments...); }

 private:
  const void* body_;
  Result (*call_)(const void*, Arguments...);
};

}  // namespace gradkern::detail
