// The examples' .npy reader, which may throw only its own error.
#include "support/npy.hpp"

#include <cstdint>
#include <cstdlib>

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's `main`
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  try {
    const auto array = example::parse_npy<float>({reinterpret_cast<const char*>(data), size});
    if (static_cast<std::size_t>(array.size()) > size) std::abort();
  } catch (const example::npy_error& error) {
    // The message goes to a terminal, so the file's own bytes must not reach it raw.
    for (const char c : std::string_view(error.what())) {
      if (c < ' ' || c > '~') std::abort();
    }
  }
  return 0;
}
