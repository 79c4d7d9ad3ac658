// Runs a call that is made of other calls, with temporary tensors between them.
//
// The steps run twice. The first time they only check their shapes and report their scratch memory,
// so that a bad call writes nothing. The temporaries and the largest of those needs are then taken
// in one piece, as any call's scratch is.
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

/// Stands in for the dry run of a back end that has no workspace.
struct checks_only {
  using is_backend = void;

  gradkern::workspace workspace;
};

template <class Problem>
void run(const checks_only& /*on*/, const Problem& /*problem*/) {}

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

/// Calls `steps(back end, memory)` for a dry run, and then in earnest. `layout` has the
/// temporaries.
template <backend On, class Steps>
void run_steps(const char* operation, const On& on, scratch_layout layout, const Steps& steps) {
  if constexpr (requires { on.workspace; }) {
    const std::size_t need = workspace_size(on, [&](const On& dry) { steps(dry, nullptr); });
    const slot<std::byte> shared = layout.reserve<std::byte>(static_cast<index_t>(need));
    const auto body = [&](const scratch& memory) {
      On inner = on;
      inner.workspace = need > 0 ? workspace(memory(shared), need) : workspace();
      steps(inner, &memory);
    };
    run(on, scratch_problem{operation, layout, body});
  } else {
    workspace_size(checks_only{}, [&](const checks_only& dry) { steps(dry, nullptr); });
    const auto owned = allocate_aligned<std::byte>(static_cast<std::size_t>(layout.bytes()));
    const scratch memory(owned.get());
    steps(on, &memory);
  }
}

}  // namespace gradkern::detail
