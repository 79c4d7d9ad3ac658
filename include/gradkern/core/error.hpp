// The exceptions that gradkern throws, and the wording of their messages.
#pragma once

#if !defined(__cpp_exceptions) && !defined(__CUDACC__)
#error "gradkern throws its errors: compile the files that include it without -fno-exceptions"
#endif

#include <array>
#include <concepts>
#include <cstdio>
#include <initializer_list>
#include <stdexcept>
#include <string>
#include <string_view>

namespace gradkern {

// Apple's runtime tells hidden types apart by address, so one library could not catch the hidden
// exception of another.

/// A call was refused before it wrote anything.
class __attribute__((visibility("default"))) invalid_argument : public std::invalid_argument {
 public:
  using std::invalid_argument::invalid_argument;
};

namespace detail {

/// Refers to a string, a number, or anything that has a `to_string`. It erases the type, so that
/// the library's many messages share one copy of the code that joins them.
class message_part {
 public:
  template <class Part>
  message_part(const Part& part) : part_(&part), text_(&text_of<Part>) {}

  std::string text() const { return text_(part_); }

 private:
  template <class Part>
  [[gnu::cold]] static std::string text_of(const void* erased) {
    const Part& part = *static_cast<const Part*>(erased);
    if constexpr (std::integral<Part>) {
      return std::to_string(part);
    } else if constexpr (std::floating_point<Part>) {
      std::array<char, 32> digits{};
      std::snprintf(digits.data(), digits.size(), "%g", static_cast<double>(part));
      return digits.data();
    } else if constexpr (std::convertible_to<Part, long long>) {
      return std::to_string(static_cast<long long>(part));
    } else if constexpr (std::convertible_to<Part, std::string_view>) {
      return std::string(part);
    } else {
      return to_string(part);
    }
  }

  const void* part_;
  std::string (*text_)(const void*);
};

[[gnu::cold, gnu::noinline]] inline std::string join(std::initializer_list<message_part> parts) {
  std::string text;
  for (const message_part& part : parts) text += part.text();
  return text;
}

[[noreturn, gnu::cold, gnu::noinline]] inline void refuse_with(
    const char* operation, std::initializer_list<message_part> parts) {
  throw invalid_argument(join({operation, ": ", join(parts)}));
}

// By value, every string literal is one type, so these have few instantiations.
// NOLINTBEGIN(performance-unnecessary-value-param)

/// Joins strings, numbers and shapes into one message.
template <class... Parts>
[[gnu::noinline]] std::string message(Parts... parts) {
  return join({parts...});
}

/// Throws "operation: parts...".
template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void refuse(const char* operation, Parts... parts) {
  refuse_with(operation, {parts...});
}

// NOLINTEND(performance-unnecessary-value-param)

}  // namespace detail
}  // namespace gradkern
