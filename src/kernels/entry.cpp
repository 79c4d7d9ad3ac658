// What every module exports: the function that fills the loader's table.
#include "parts.hpp"

#ifdef GRADKERN_MODULE_LEVEL
#include "gradkern/build_info.hpp"
// NOLINTNEXTLINE(misc-redundant-expression)
static_assert(gradkern::isa::GRADKERN_ISA == gradkern::isa::GRADKERN_MODULE_LEVEL,
              "a flag of the build gives this module another instruction set than its own");
#endif

namespace gradkern::detail::library {
namespace {

template <class On, class... Parts>
void append_parts(any_kernel* table, list<Parts...> /*parts*/) {
  ((table = append_kernels<On, Parts>(table)), ...);
}

}  // namespace

extern "C" [[gnu::visibility("default")]] void gradkern_kernels(any_kernel* table) {
  append_parts<GRADKERN_MODULE_BACKEND>(table, parts<GRADKERN_MODULE_BACKEND>{});
}

}  // namespace gradkern::detail::library
