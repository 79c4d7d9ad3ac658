#include "gradkern/build_info.hpp"

#include <limits>
#include <sstream>

#include "gradkern/cpu/threads.hpp"
#include "support/catch.hpp"

namespace gk = gradkern;

TEST_CASE("the version's macros and build_info agree") {
  constexpr int number = GRADKERN_VERSION;
  CHECK(gk::build_info().version ==
        gk::detail::message(number / 10000, ".", number / 100 % 100, ".", number % 100));
}

TEST_CASE("build_info names the instruction sets that the compiler does") {
  const gk::build_description info = gk::build_info();
#ifdef __x86_64__
  CHECK(info.compiled_isa <= info.best_isa);
  CHECK((info.best_isa >= gk::isa::avx) == (__builtin_cpu_supports("avx") != 0));
  CHECK((info.best_isa >= gk::isa::avx2) == (__builtin_cpu_supports("avx2") != 0));
  CHECK((info.best_isa == gk::isa::avx512) == (__builtin_cpu_supports("avx512vl") != 0));
#else
  CHECK(info.compiled_isa == gk::isa::neon);
  CHECK(info.best_isa == gk::isa::neon);
#endif
}

TEST_CASE("build_info reports the threads that a default call takes") {
  const gk::detail::team team("test", gk::cpu{}, std::numeric_limits<gk::index_t>::max());
  CHECK(gk::build_info().threads == team.size());
}

TEST_CASE("a build's description prints as one line") {
  std::ostringstream out;
  out << gk::build_description{"1.2.3", gk::isa::sse, gk::isa::avx512, 8};
  CHECK(out.str() == "gradkern 1.2.3, compiled for sse, best here avx512, 8 threads");
  CHECK(to_string(gk::build_description{"1.2.3", gk::isa::neon, gk::isa::neon, 1}) ==
        "gradkern 1.2.3, compiled for neon, best here neon, 1 thread");
}
