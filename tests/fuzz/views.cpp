// Making and slicing views, and the overlap test, which must agree with a list of the elements.
#include <set>

#include "gradkern/core/call.hpp"
#include "trial.hpp"

namespace fuzz {
namespace {

using gk::detail::overlap;

/// The widest element, whose offsets in bytes are the first to overflow. Nothing is read through
/// it.
using view = gk::view<const double>;

view any_view(trial& t) {
  const gk::view<double> like = t.tensor<double>("view", t.any_shape());
  view part(nullptr, like.sizes(), t.usually(like.strides()));
  if (t.between(0, 1) == 1) {
    const int axis = traced("slice axis", t.between(-9, 8));
    const index_t begin = traced("begin", t.number());
    part = part.slice(axis, begin, traced("end", t.number()));
  }
  const auto address = static_cast<std::uintptr_t>(traced("at element", t.number())) * 8;
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return {reinterpret_cast<const double*>(address), part.sizes(), part.strides()};
}

std::set<std::uintptr_t> addresses_in(const view& v) {
  std::set<std::uintptr_t> addresses;
  for (index_t i = 0; i < v.size(); ++i) {
    auto address = reinterpret_cast<std::uintptr_t>(v.data());
    index_t rest = i;
    for (int axis = 0; axis < v.rank(); rest /= v.size(axis++)) {
      address += static_cast<std::uintptr_t>(rest % v.size(axis) * v.stride(axis)) * 8;
    }
    addresses.insert(address);
  }
  return addresses;
}

overlap answer(bool overlaps) {
  return overlaps ? overlap::yes : overlap::no;
}

}  // namespace

void attempt(trial& t) {
  const view a = any_view(t);
  const view b = any_view(t);
  const gk::detail::operand first("a", a);
  const overlap within = overlap_within(first.memory);
  const overlap between = overlap_between(first.memory, gk::detail::operand("b", b).memory);
  if (a.size() > 64 || b.size() > 64) return;
  std::set<std::uintptr_t> addresses = addresses_in(a);
  std::set<std::uintptr_t> shared = addresses_in(b);
  require(within == answer(std::ssize(addresses) < a.size()));
  addresses.merge(shared);
  require(between == answer(!shared.empty()));
}

}  // namespace fuzz
