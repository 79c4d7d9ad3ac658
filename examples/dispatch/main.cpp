// Runs on any x86-64 processor, and loads the fastest build of its kernels that this one can run.
#include <dlfcn.h>

#include <array>
#include <cmath>
#include <filesystem>
#include <iostream>
#include <stdexcept>
#include <string>

#include "kernels.hpp"

namespace gk = gradkern;

namespace {

/// The highest of the levels that were built.
gk::isa choose(gk::isa best) {
  return best >= gk::isa::avx2 ? best : gk::isa::sse;
}

/// Loads a level's library from the program's own folder. It is never unloaded, because OpenMP's
/// threads and any exception that it threw may still point into it.
const kernels& load(gk::isa level) {
  const auto folder = std::filesystem::read_symlink("/proc/self/exe").parent_path();
  const auto path = folder / ("libkernels_" + to_string(level) + ".so");
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = library != nullptr ? dlsym(library, "get_kernels") : nullptr;
  if (entry == nullptr) throw std::runtime_error(dlerror());
  return *reinterpret_cast<decltype(&get_kernels)>(entry)();
}

/// The softmax of log 1, ..., log n is 1, ..., n over their sum.
bool softmax_is_right(const kernels& loaded) {
  constexpr int n = 101;  // whole vectors and a tail, at every level
  constexpr float sum = n * (n + 1) / 2.0F;
  std::array<float, n> values{};
  const gk::view row(values.data(), {n});
  for (int i = 0; i < n; ++i) row(i) = std::log(static_cast<float>(i + 1));
  loaded.softmax(row, row);
  for (int i = 0; i < n; ++i) {
    if (!(std::abs(row(i) * sum / static_cast<float>(i + 1) - 1) < 1e-5F)) return false;
  }
  return true;
}

}  // namespace

int main() try {
  std::cout << "program: " << gk::build_info() << '\n';
  const kernels& loaded = load(choose(gk::build_info().best_isa));
  std::cout << "kernels: " << loaded.build_info() << '\n';
  if (!softmax_is_right(loaded)) throw std::runtime_error("softmax is wrong");
  std::cout << "softmax is right\n";
} catch (const std::exception& error) {
  std::cerr << "dispatch: " << error.what() << '\n';
  return 1;
}
