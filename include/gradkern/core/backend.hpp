// What every back end shares: the concept, and the caller's scratch memory.
#pragma once

#include <concepts>
#include <cstddef>
#include <span>
#include <utility>

#include "gradkern/core/callback.hpp"

namespace gradkern {

/// The first argument of every call: `cpu`, `cuda` or `reference`.
template <class On>
concept backend = requires {
  typename On::is_backend;
};

namespace detail {
struct workspace_access;

/// Gives a call at least so many bytes of scratch memory, or null to let it allocate its own.
using scratch_source = callback<void*(std::size_t)>;
}  // namespace detail

/// Scratch memory that a caller lends to one call at a time. It needs no alignment. Without one,
/// a call allocates its own.
class workspace {
 public:
  workspace() = default;
  workspace(void* data, std::size_t bytes) : bytes_(static_cast<std::byte*>(data), bytes) {}
  /// From a span, or from a container that outlives the calls.
  template <class Range>
  requires requires(Range&& range) {
    std::as_writable_bytes(std::span(std::forward<Range>(range)));
  }
  // NOLINTNEXTLINE(bugprone-forwarding-reference-overload): a workspace is no range
  workspace(Range&& range)
      : bytes_(std::as_writable_bytes(std::span(std::forward<Range>(range)))) {}

  std::byte* data() const { return bytes_.data(); }
  std::size_t size() const { return bytes_.size(); }

 private:
  friend detail::workspace_access;

  std::span<std::byte> bytes_;
  std::size_t* tally_ = nullptr;  // when set, calls report their need here and do not run
  const detail::scratch_source* source_ = nullptr;  // when set, calls take their memory from it
};

namespace detail {
/// The library's own ways to make and inspect a workspace, which a caller does not need.
struct workspace_access {
  /// A workspace under which calls do not run, but raise `need` to the bytes that they would use.
  static workspace dry_run(std::size_t& need) {
    workspace space;
    space.tally_ = &need;
    return space;
  }

  /// A workspace that asks `source` for memory once a call knows its need, which spares a dry run.
  static workspace on_demand(const scratch_source& source) {
    workspace space;
    space.source_ = &source;
    return space;
  }

  static std::size_t* tally(const workspace& space) { return space.tally_; }
  static const scratch_source* source(const workspace& space) { return space.source_; }
};

/// Whether calls are only being asked their `workspace_size`.
inline bool is_dry_run(const workspace& space) {
  return workspace_access::tally(space) != nullptr;
}
}  // namespace detail

/// The bytes of workspace that the calls made by `calls(on)` need. The calls check their shapes
/// but touch no element, so their views may hold null pointers.
///
///     auto bytes = gk::workspace_size(on, [&](auto dry) { gk::conv(dry, x, w, y); });
template <backend On, std::invocable<const On&> Calls>
std::size_t workspace_size(On on, Calls&& calls) {
  std::size_t bytes = 0;
  on.workspace = detail::workspace_access::dry_run(bytes);
  std::forward<Calls>(calls)(std::as_const(on));
  return bytes;
}

}  // namespace gradkern
