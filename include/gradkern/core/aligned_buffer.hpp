// Uninitialised memory that starts on a cache line.
#pragma once

#include <cstddef>
#include <memory>
#include <new>

namespace gradkern::detail {

inline constexpr std::size_t cache_line = 64;

struct aligned_delete {
  void operator()(void* memory) const { ::operator delete (memory, std::align_val_t{cache_line}); }
};

template <class T>
using aligned_buffer = std::unique_ptr<T, aligned_delete>;

template <class T>
aligned_buffer<T> allocate_aligned(std::size_t count) {
  return aligned_buffer<T>(
      static_cast<T*>(::operator new (count * sizeof(T), std::align_val_t{cache_line})));
}

}  // namespace gradkern::detail
