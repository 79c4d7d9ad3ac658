// The CPU's scratch memory, from the workspace or the heap.
#pragma once

#include <cstddef>
#include <memory>

#ifdef __linux__
#include <sys/mman.h>
#endif

#include "gradkern/core/scratch.hpp"
#include "gradkern/cpu/backend.hpp"

namespace gradkern::detail {

/// `elements` rounded up to an odd number of cache lines, so that arrays this far apart fall in
/// different sets.
template <class T>
constexpr index_t spread_pitch(index_t elements) {
  constexpr index_t line = cache_line / sizeof(T);
  return (ceil_div(elements, line) | 1) * line;
}

/// Asks for huge pages under a large buffer. Fresh small ones can take longer to fault in than a
/// convolution takes to run.
inline void advise_huge_pages([[maybe_unused]] void* start, [[maybe_unused]] std::size_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr std::size_t huge_page = std::size_t{2} << 20;
  if (bytes < 2 * huge_page) return;
  std::align(huge_page, huge_page, start, bytes);
  madvise(start, bytes / huge_page * huge_page, MADV_HUGEPAGE);  // a hint, which may fail
#endif
}

template <class T>
aligned_buffer<T> allocate_scratch(std::size_t count) {
  aligned_buffer<T> buffer = allocate_aligned<T>(count);
  advise_huge_pages(buffer.get(), count * sizeof(T));
  return buffer;
}

/// Calls `body(scratch)`, unless the call is only being asked its `workspace_size`. Every CPU
/// operation does all of its reading and writing inside this, even one that needs no scratch.
template <class Body>
void with_scratch(const char* operation, const cpu& on, const scratch_layout& layout,
                  const Body& body) {
  if (report_need(on.workspace, layout)) return;
  aligned_buffer<std::byte> owned;
  void* base = borrow(operation, on.workspace, layout);
  if (base == nullptr && layout.bytes() > 0) {
    owned = allocate_scratch<std::byte>(static_cast<std::size_t>(layout.bytes()));
    base = owned.get();
  }
  body(scratch(base));
}

}  // namespace gradkern::detail
