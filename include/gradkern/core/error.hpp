// The exceptions that gradkern throws, and the wording of their messages.
#pragma once

#include <array>
#include <concepts>
#include <cstdio>
#include <stdexcept>
#include <string>
#include <string_view>

namespace gradkern {

/// A call was refused before it wrote anything.
class invalid_argument : public std::invalid_argument {
 public:
  using std::invalid_argument::invalid_argument;
};

namespace detail {

template <class Part>
std::string to_text(const Part& part) {
  if constexpr (std::integral<Part>) {
    return std::to_string(part);
  } else if constexpr (std::floating_point<Part>) {
    std::array<char, 32> digits{};
    std::snprintf(digits.data(), digits.size(), "%g", static_cast<double>(part));
    return digits.data();
  } else if constexpr (std::convertible_to<Part, std::string_view>) {
    return std::string(std::string_view(part));
  } else {
    return to_string(part);
  }
}

/// Joins strings, numbers and shapes into one message.
template <class... Parts>
std::string message(const Parts&... parts) {
  std::string text;
  ((text += to_text(parts)), ...);
  return text;
}

/// Throws "operation: parts...".
template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void refuse(const char* operation, Parts... parts) {
  throw invalid_argument(message(operation, ": ", parts...));
}

}  // namespace detail
}  // namespace gradkern
