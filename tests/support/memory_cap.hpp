// Makes a large allocation fail, so that a test shows that none is tried.
#pragma once

#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "support/sanitized.hpp"

namespace test {

/// While one lives, the process can map only 256 MiB more than it had.
class memory_cap {
 public:
  memory_cap() {
    getrlimit(RLIMIT_AS, &before_);
    rlim_t pages = 0;
    if (is_sanitized || !(std::ifstream("/proc/self/statm") >> pages)) return;
    rlimit capped = before_;
    const auto page = static_cast<rlim_t>(sysconf(_SC_PAGESIZE));
    capped.rlim_cur = std::min(before_.rlim_cur, pages * page + room);
    setrlimit(RLIMIT_AS, &capped);
  }
  memory_cap(const memory_cap&) = delete;
  memory_cap& operator=(const memory_cap&) = delete;
  ~memory_cap() { setrlimit(RLIMIT_AS, &before_); }

  /// False under a sanitizer, whose own memory no cap leaves room for, and under qemu, which
  /// ignores the cap.
  static bool holds() {
    void* probe = mmap(nullptr, 2 * room, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (probe != MAP_FAILED) munmap(probe, 2 * room);
    return probe == MAP_FAILED;
  }

 private:
  static constexpr rlim_t room = rlim_t{256} << 20;
#ifdef GRADKERN_TEST_SANITIZED
  static constexpr bool is_sanitized = true;
#else
  static constexpr bool is_sanitized = false;
#endif

  rlimit before_{};
};

}  // namespace test
