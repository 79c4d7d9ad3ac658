// A call's scratch memory: laid out first, then taken in one piece.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <new>

#include "gradkern/core/aligned_buffer.hpp"
#include "gradkern/core/backend.hpp"
#include "gradkern/core/error.hpp"
#include "gradkern/core/integer.hpp"

namespace gradkern::detail {

/// The place of an array, or of one array per worker, in memory that does not exist yet.
template <class T>
struct slot {
  index_t offset = 0;
  index_t pitch = 0;
};

/// Adds up the arrays that a call needs, before any memory exists. So the same code answers
/// `workspace_size` and lays out a real call.
class scratch_layout {
 public:
  /// Makes room for `copies` arrays of `count` elements, each on cache lines of its own.
  template <class T>
  slot<T> reserve(index_t count, index_t copies = 1) {
    const slot<std::byte> place = reserve_bytes(count, sizeof(T), copies);
    return {place.offset, place.pitch};
  }

  /// The same, with an unused page after each array. The hardware prefetches to the end of a page,
  /// and would otherwise steal the cache lines that the next worker is writing.
  template <class T>
  slot<T> reserve_for_workers(index_t count, index_t workers) {
    constexpr index_t page = 4096 / sizeof(T);
    return reserve<T>(count + (count > 0 && workers > 1 ? page : 0), workers);
  }

  index_t bytes() const { return bytes_; }
  /// The bytes to ask of a caller, which include room to align the start.
  std::size_t workspace_bytes() const {
    return bytes_ > 0 ? static_cast<std::size_t>(bytes_) + cache_line - 1 : 0;
  }

 private:
  [[gnu::noinline]] slot<std::byte> reserve_bytes(index_t count, index_t element, index_t copies) {
    if (!product_fits(count, element)) throw std::bad_alloc();
    const slot<std::byte> place{bytes_, round_up(count * element, cache_line)};
    if (!product_fits(place.pitch, copies)) throw std::bad_alloc();
    bytes_ += place.pitch * copies;
    return place;
  }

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

/// If the call is only being asked its `workspace_size`, answers and returns true.
inline bool report_need(const workspace& space, const scratch_layout& layout) {
  std::size_t* tally = workspace_access::tally(space);
  if (tally != nullptr) *tally = std::max(*tally, layout.workspace_bytes());
  return tally != nullptr;
}

/// The start of `layout` in the caller's workspace, or null if the caller lent none.
inline void* borrow(const char* operation, const workspace& space, const scratch_layout& layout) {
  void* base = space.data();
  std::size_t given = space.size();
  if (const scratch_source* source = workspace_access::source(space)) {
    given = layout.workspace_bytes();
    base = given > 0 ? (*source)(given) : nullptr;
  }
  if (given == 0 || base == nullptr) return nullptr;
  if (given < layout.workspace_bytes()) {
    refuse(operation, "the workspace has ", given, " bytes, but the call needs ",
           layout.workspace_bytes());
  }
  std::align(cache_line, static_cast<std::size_t>(layout.bytes()), base, given);
  return base;
}

}  // namespace gradkern::detail
