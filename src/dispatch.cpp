// Defines `compiled_kernel` for every listed problem: each calls through its module's table.
#include <array>
#include <cstddef>
#include <string>

#include "gradkern/compiled/kernel.hpp"
#include "modules.hpp"
#include "parts.hpp"

#ifdef GRADKERN_LIBRARY_HAS_CUDA
#include "gradkern/compiled/run.cuh"
#endif

namespace gradkern::detail {
namespace library {
namespace {

/// How many of a back end's problems come before `Problem`. For `void`, that is all of them.
template <class On, class Problem>
constexpr std::size_t place_of() {
  std::size_t place = 0;
  bool found = false;
  for_each_problem(std::type_identity<parts<On>>{}, [&]<class Next>(std::type_identity<Next>) {
    found = found || std::is_same_v<Next, Problem>;
    if (!found) ++place;
  });
  return place;
}

template <class On>
std::string module_name() {
  if constexpr (std::is_same_v<On, cpu>) return to_string(chosen_level());
  return std::is_same_v<On, reference> ? "reference" : "cuda";
}

template <class On>
const any_kernel* kernel_table() {
  static const auto table = [] {
    std::array<any_kernel, place_of<On, void>()> kernels{};
    void* fill = find_in_module(module_name<On>(), "gradkern_kernels");
    reinterpret_cast<void (*)(any_kernel*)>(fill)(kernels.data());
    return kernels;
  }();
  return table.data();
}

}  // namespace
}  // namespace library

template <class On, class Problem>
outcome_t<Problem> compiled_kernel<On, Problem>::run(const On& on, const Problem& problem) {
  constexpr std::size_t place = library::place_of<On, Problem>();
  return reinterpret_cast<decltype(&run)>(library::kernel_table<On>()[place])(on, problem);
}

namespace library {

/// Never called. C++ cannot instantiate over a list explicitly, so this takes each address.
template <class On>
[[gnu::used]] void instantiate_kernels(any_kernel* addresses) {
  for_each_problem(std::type_identity<parts<On>>{}, [&]<class Next>(std::type_identity<Next>) {
    *addresses++ = reinterpret_cast<any_kernel>(&compiled_kernel<On, Next>::run);
  });
}

template void instantiate_kernels<cpu>(any_kernel*);
template void instantiate_kernels<reference>(any_kernel*);

}  // namespace library

#ifdef GRADKERN_LIBRARY_HAS_CUDA
template void library::instantiate_kernels<cuda>(library::any_kernel*);

cudaError_t probe_cuda_kernels() {
  return reinterpret_cast<cudaError_t (*)()>(library::find_in_module("cuda", "gradkern_probe"))();
}
#endif

}  // namespace gradkern::detail
