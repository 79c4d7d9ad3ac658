// Each instruction set's kernels are a module of their own, with hidden symbols. Objects compiled
// with different -march share inline functions, so in one binary the linker could keep a copy that
// the processor cannot run. Even loading a module runs code of its level.
#include "modules.hpp"

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <stdexcept>
#include <vector>

#include <dlfcn.h>

#include "gradkern/cpu/threads.hpp"

namespace gradkern::detail::library {
namespace {

using enum isa;
constexpr isa built_levels[] = {GRADKERN_BUILT_LEVELS};  // best first
// NOLINTNEXTLINE(misc-redundant-expression)
static_assert(GRADKERN_ISA == sse || GRADKERN_ISA == neon, "the loader must run on any processor");

std::filesystem::path find_module_folder() {
  Dl_info self{};
  dladdr(reinterpret_cast<void*>(&find_module_folder), &self);
  std::error_code ignored;  // the path is then empty, and loading reports it
  return std::filesystem::canonical(self.dli_fname, ignored).parent_path() / GRADKERN_MODULE_FOLDER;
}

// The library's own path may be relative, so it is resolved before a program can change directory.
const std::filesystem::path module_folder = find_module_folder();

template <class Levels>
std::string names_of(const Levels& levels) {
  std::string names;
  for (const isa level : levels) names += (names.empty() ? "" : ", ") + to_string(level);
  return names;
}

isa choose_level() {
  const isa best = best_isa();
  std::vector<isa> usable;
  std::ranges::copy_if(built_levels, std::back_inserter(usable), [&](isa l) { return l <= best; });
  if (usable.empty()) {
    throw std::runtime_error(message("gradkern was built for ", names_of(built_levels),
                                     " only, and this processor has ", best,
                                     ". Build it again for all levels."));
  }
  const char* asked = std::getenv("GRADKERN_ISA");
  if (asked == nullptr || *asked == '\0') return usable.front();
  for (const isa level : usable) {
    if (to_string(level) == asked) return level;
  }
  throw std::runtime_error(
      message("GRADKERN_ISA is '", asked, "', but here it must be one of: ", names_of(usable)));
}

}  // namespace

isa chosen_level() {
  static const isa level = choose_level();
  return level;
}

void* find_in_module(const std::string& name, const char* symbol) {
  const std::filesystem::path file = module_folder / (name + ".so");
  void* handle = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* address = handle != nullptr ? dlsym(handle, symbol) : nullptr;
  if (address != nullptr) return address;
  throw std::runtime_error(message("gradkern cannot load its ", name, " kernels: ", dlerror(),
                                   ". The folder " GRADKERN_MODULE_FOLDER
                                   " must lie beside the library."));
}

}  // namespace gradkern::detail::library

gradkern::build_description gradkern::compiled::build_info() {
  return {.version = GRADKERN_VERSION_STRING,
          .compiled_isa = detail::library::chosen_level(),
          .best_isa = detail::best_isa(),
          .threads = detail::default_threads()};
}
