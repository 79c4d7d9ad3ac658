// Runs a call that is made of other calls, with temporary tensors between them.
//
// The caller has checked every argument. Where the steps must share one piece of scratch memory, a
// dry run first finds the largest of their needs, so that too small a workspace is refused before
// anything is written.
#pragma once

#include <cstddef>

#include "gradkern/core/call.hpp"
#include "gradkern/core/scratch.hpp"

namespace gradkern::detail {

/// Asks a back end for memory behind `layout`, and to call `body` with it.
struct scratch_problem {
  const char* operation;
  scratch_layout layout;
  callback<void(const scratch&)> body;
};

/// A dense tensor in scratch memory, in the layout that another has.
template <class T>
class temporary {
 public:
  temporary(const view<const T>& like, bool needed, scratch_layout& layout)
      : shape_(outline(like)), place_(layout.reserve<T>(needed ? like.size() : 0)) {}

  /// Its sizes and strides, with a null pointer.
  static view<T> outline(const view<const T>& like) {
    return {nullptr, like.sizes(),
            like.size(1) > 1 && like.stride(1) == 1 ? channels_last : channels_first};
  }

  /// In a dry run `memory` is null, and so is the view's pointer.
  view<T> in(const scratch* memory) const {
    return {memory != nullptr && !shape_.empty() ? (*memory)(place_) : nullptr, shape_.sizes(),
            shape_.strides()};
  }

 private:
  view<T> shape_;
  slot<T> place_;
};

/// Calls `steps(back end, memory)`, where `layout` has the temporaries. In a dry run, `memory` is
/// null.
template <backend On, class Steps>
void run_steps(const char* operation, const On& on, scratch_layout layout, const Steps& steps) {
  if constexpr (requires { on.workspace; }) {
    // With nothing to keep between them, and no limit to respect, each step finds its own memory.
    if (layout.bytes() == 0 && on.workspace.size() == 0 && !is_dry_run(on.workspace)) {
      const scratch none(nullptr);
      return steps(on, &none);
    }
    const std::size_t need = workspace_size(on, [&](const On& dry) { steps(dry, nullptr); });
    const slot<std::byte> shared = layout.reserve<std::byte>(static_cast<index_t>(need));
    const auto body = [&](const scratch& memory) {
      On inner = on;
      inner.workspace = need > 0 ? workspace(memory(shared), need) : workspace();
      steps(inner, &memory);
    };
    run(on, scratch_problem{operation, layout, body});
  } else {
    const auto owned = allocate_aligned<std::byte>(static_cast<std::size_t>(layout.bytes()));
    const scratch memory(owned.get());
    steps(on, &memory);
  }
}

}  // namespace gradkern::detail
