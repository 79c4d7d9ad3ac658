// Memory that lies flush against an inaccessible page, so that a stray access ends the program.
#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <new>
#include <random>
#include <string_view>
#include <vector>

namespace test {

/// The end of an array that touches the inaccessible page.
enum class edge { start, end };

/// A coin that falls the same way in every run of a program.
inline bool toss() {
  thread_local std::minstd_rand coin;
  return coin() % 2 == 0;
}

/// Either edge, unless GRADKERN_TEST_EDGE says start or end.
inline edge any_edge() {
  static const char* const forced = std::getenv("GRADKERN_TEST_EDGE");
  if (forced != nullptr) return forced == std::string_view("start") ? edge::start : edge::end;
  return toss() ? edge::start : edge::end;
}

/// Runs of whole pages between inaccessible fences. Small ones are kept for reuse, since mapping
/// them takes longer than most calls.
class fenced_pages {
 public:
  static fenced_pages& all() {
    static auto& pages = *new fenced_pages;  // outlives every static tensor
    return pages;
  }

  /// Uninitialised memory, with nothing between one edge and the fence.
  void* take(std::size_t bytes, edge flush) {
    const std::size_t size = bytes > largest_kept ? (bytes + page - 1) / page * page
                                                  : std::bit_ceil(std::max(bytes, page));
    const std::scoped_lock lock(mutex_);
    auto found = std::find_if(runs_.begin(), runs_.end(),
                              [&](const run& r) { return r.size == size && !r.taken; });
    if (found == runs_.end()) found = runs_.insert(found, {map(size), size});
    found->taken = true;
    return flush == edge::start ? found->start : found->start + size - bytes;
  }

  void give_back(const void* memory) {
    const std::scoped_lock lock(mutex_);
    const auto found = std::find_if(runs_.begin(), runs_.end(), [&](const run& r) {
      return r.start <= memory && memory <= r.start + r.size;
    });
    found->taken = false;
    if (found->size <= largest_kept) return;
    munmap(found->start - fence, found->size + 2 * fence);
    runs_.erase(found);
  }

 private:
  static constexpr std::size_t page = 64 << 10;  // the largest in use
  static constexpr std::size_t fence = 16 * page;
  static constexpr std::size_t largest_kept = 16 << 20;

  struct run {
    std::byte* start;
    std::size_t size;
    bool taken = false;
  };

  static std::byte* map(std::size_t size) {
    void* whole = mmap(nullptr, size + 2 * fence, PROT_NONE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (whole == MAP_FAILED) throw std::bad_alloc();
    std::byte* inside = static_cast<std::byte*>(whole) + fence;
    if (mprotect(inside, size, PROT_READ | PROT_WRITE) != 0) throw std::bad_alloc();
    return inside;
  }

  std::mutex mutex_;
  std::vector<run> runs_;
};

struct unguard {
  void operator()(const void* memory) const { fenced_pages::all().give_back(memory); }
};

template <class T>
using guarded = std::unique_ptr<T, unguard>;

/// `count` uninitialised elements, of which only the pages that are touched take memory.
template <class T>
guarded<T> make_guarded(std::size_t count, edge flush) {
  return guarded<T>(static_cast<T*>(fenced_pages::all().take(count * sizeof(T), flush)));
}

}  // namespace test
