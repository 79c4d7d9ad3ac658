// A call's scratch memory: laid out first, then taken from the workspace or the heap in one piece.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>

#ifdef __linux__
#include <sys/mman.h>
#endif

#include "gradkern/core/aligned_buffer.hpp"
#include "gradkern/core/error.hpp"
#include "gradkern/core/integer.hpp"
#include "gradkern/cpu/backend.hpp"

namespace gradkern::detail {

/// `elements` rounded up to an odd number of cache lines, so that arrays this far apart fall in
/// different sets.
template <class T>
constexpr index_t spread_pitch(index_t elements) {
  constexpr index_t line = cache_line / sizeof(T);
  return (ceil_div(elements, line) | 1) * line;
}

/// The place of an array, or of one array per worker, in memory that does not exist yet.
template <class T>
struct slot {
  index_t offset = 0;
  index_t pitch = 0;
};

class scratch_layout {
 public:
  /// Makes room for `copies` arrays of `count` elements, each on cache lines of its own.
  template <class T>
  slot<T> reserve(index_t count, index_t copies = 1) {
    constexpr index_t element = sizeof(T);
    if (!product_fits(count, element)) throw std::bad_alloc();
    const slot<T> place{bytes_, round_up(count * element, cache_line)};
    if (!product_fits(place.pitch, copies)) throw std::bad_alloc();
    bytes_ += place.pitch * copies;
    return place;
  }

  /// The same with a page after each. A processor prefetches to the end of a page, and would take
  /// the lines that the next worker is writing.
  template <class T>
  slot<T> reserve_for_workers(index_t count, index_t workers) {
    constexpr index_t page = 4096 / sizeof(T);
    return reserve<T>(count + (count > 0 && workers > 1 ? page : 0), workers);
  }

  index_t bytes() const { return bytes_; }

 private:
  index_t bytes_ = 0;
};

/// Uninitialised memory behind a `scratch_layout`.
class scratch {
 public:
  explicit scratch(void* base) : base_(static_cast<std::byte*>(base)) {}

  template <class T>
  T* operator()(slot<T> place, index_t copy = 0) const {
    return reinterpret_cast<T*>(base_ + place.offset + copy * place.pitch);
  }

 private:
  std::byte* base_;
};

/// Asks for huge pages under a large buffer. Fresh small ones can take longer to fault in than a
/// convolution takes to run.
template <class T>
aligned_buffer<T> allocate_scratch(std::size_t count) {
  aligned_buffer<T> buffer = allocate_aligned<T>(count);
#ifdef MADV_HUGEPAGE
  constexpr std::size_t huge_page = std::size_t{2} << 20;
  void* start = buffer.get();
  if (std::size_t bytes = count * sizeof(T); bytes >= 2 * huge_page) {
    std::align(huge_page, huge_page, start, bytes);
    madvise(start, bytes / huge_page * huge_page, MADV_HUGEPAGE);  // a hint, which may fail
  }
#endif
  return buffer;
}

/// Whether calls on `on` are only being asked their `workspace_size`.
inline bool is_dry_run(const cpu& on) {
  return workspace_access::tally(on.workspace) != nullptr;
}

/// Calls `body(scratch)`, unless the call is only being asked its `workspace_size`. Every CPU
/// operation does all of its reading and writing inside this, even one that needs no scratch.
template <class Body>
void with_scratch(const char* operation, const cpu& on, const scratch_layout& layout,
                  const Body& body) {
  const auto bytes = static_cast<std::size_t>(layout.bytes());
  const std::size_t needed = bytes > 0 ? bytes + cache_line - 1 : 0;  // room to align
  if (std::size_t* tally = workspace_access::tally(on.workspace)) {
    *tally = std::max(*tally, needed);
    return;
  }
  aligned_buffer<std::byte> owned;
  void* base = on.workspace.data();
  if (std::size_t given = on.workspace.size(); given > 0) {
    if (given < needed) {
      refuse(operation, "the workspace has ", given, " bytes, but the call needs ", needed);
    }
    std::align(cache_line, bytes, base, given);
  } else if (bytes > 0) {
    owned = allocate_scratch<std::byte>(bytes);
    base = owned.get();
  }
  body(scratch(base));
}

}  // namespace gradkern::detail
