// Replaces a program's heap, so one file of it includes this. Aligned memory, which is that of
// tensors, plans and scratch, lies against a guard page. Any allocation can be made to fail.
//
// Sanitizers bring a heap of their own, and only glibc lets `malloc` be wrapped.
#pragma once

#include <cstddef>
#include <cstdlib>
#include <new>
#include <utility>

#include "support/guarded.hpp"
#include "support/sanitized.hpp"

#if defined(__GLIBC__) && !defined(GRADKERN_TEST_SANITIZED)
#define GRADKERN_TEST_OWN_HEAP
#endif

namespace test {

/// While one lives, it counts its thread's allocations, and fails the one of a given number.
class heap_watch {
 public:
#ifdef GRADKERN_TEST_OWN_HEAP
  static constexpr bool works = true;
#else
  static constexpr bool works = false;
#endif

  struct tally {
    int failing = -1;
    int asked = 0;
    int held = 0;
  };

  /// A null `counts` suspends the watch.
  explicit heap_watch(tally* counts) : outer_(std::exchange(current, counts)) {}
  heap_watch(const heap_watch&) = delete;
  heap_watch& operator=(const heap_watch&) = delete;
  ~heap_watch() {
    current = outer_;
  }

  static bool grant() {
    if (current == nullptr) return true;
    if (current->asked++ == current->failing) return false;
    ++current->held;
    return true;
  }

  static void release(const void* memory) {
    if (current != nullptr && memory != nullptr) --current->held;
  }

 private:
  static inline thread_local tally* current = nullptr;
  tally* outer_;
};

}  // namespace test

#ifdef GRADKERN_TEST_OWN_HEAP
// NOLINTBEGIN(misc-definitions-in-headers, readability-*): replacements may not be inline

// The plain `operator new` comes here, and so does Eigen.
extern "C" {
void* __libc_malloc(std::size_t bytes);
void __libc_free(void* memory);

void* malloc(std::size_t bytes) noexcept {
  return test::heap_watch::grant() ? __libc_malloc(bytes) : nullptr;
}

void free(void* memory) noexcept {
  test::heap_watch::release(memory);
  __libc_free(memory);
}
}

void* operator new(std::size_t bytes, std::align_val_t alignment) {
  if (!test::heap_watch::grant()) throw std::bad_alloc();
  const test::heap_watch suspended(nullptr);
  const auto unit = static_cast<std::size_t>(alignment);
  return test::fenced_pages::all().take((bytes + unit - 1) / unit * unit, test::any_edge());
}

void operator delete(void* memory, std::align_val_t /*alignment*/) noexcept {
  test::heap_watch::release(memory);
  if (memory != nullptr) test::fenced_pages::all().give_back(memory);
}

void operator delete(void* memory, std::size_t /*bytes*/, std::align_val_t alignment) noexcept {
  operator delete(memory, alignment);
}

// NOLINTEND(misc-definitions-in-headers, readability-*)
#endif
