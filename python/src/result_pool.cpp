#include "result_pool.hpp"

#include <algorithm>
#include <list>
#include <memory>
#include <utility>

namespace gradkern::python::result_pool {
namespace {

namespace nb = nanobind;

constexpr std::size_t most_bytes = std::size_t{1} << 30;
constexpr const char* swap_memory = "_swap_data_ptr_";

struct entry {
  nb::object storage;
  nb::object address;  // of PyTorch's own object behind it
  std::size_t bytes;
};

class pool {
 public:
  explicit pool(const nb::module_& torch) {
    if (nb::hasattr(torch.attr("UntypedStorage"), swap_memory))
      use_count_ = nb::getattr(torch.attr("_C"), "_storage_Use_Count", nb::none());
  }

  bool recycle(nb::handle tensor, std::size_t bytes) {
    if (use_count_.is_none() || bytes > most_bytes) return false;
    const nb::object storage = tensor.attr("untyped_storage")();
    const auto found = std::ranges::find_if(
        newest_first_, [&](const entry& each) { return each.bytes == bytes && is_idle(each); });
    const bool is_found = found != newest_first_.end() && is_as_made(*found);
    if (is_found) {
      storage.attr(swap_memory)(found->storage);
      newest_first_.erase(found);
    }
    newest_first_.push_front({storage, storage.attr("_cdata"), bytes});
    if (!is_found) trim();
    return is_found;
  }

  std::size_t release() {
    std::size_t idle = 0;
    for (const entry& each : newest_first_) idle += is_idle(each) ? each.bytes : 0;
    newest_first_.clear();
    peak_bytes_ = 0;
    return idle;
  }

 private:
  bool is_idle(const entry& each) const {
    return Py_REFCNT(each.storage.ptr()) == 1 && nb::cast<long>(use_count_(each.address)) == 1;
  }

  /// Its user may have resized it, moved it to shared memory, or shown it to NumPy.
  static bool is_as_made(const entry& each) {
    const auto is = [&](const char* method) { return nb::cast<bool>(each.storage.attr(method)()); };
    return is("resizable") && !is("is_shared") &&
           nb::cast<std::size_t>(each.storage.attr("nbytes")()) == each.bytes;
  }

  /// Where shapes change, old sizes never return. So the pool keeps at most twice its peak use.
  /// A changed storage goes first: it cannot serve, and may hold more memory, or an open file.
  void trim() {
    newest_first_.remove_if([](const entry& each) { return !is_as_made(each); });
    std::size_t all = 0;
    std::size_t used = 0;
    for (const entry& each : newest_first_) {
      all += each.bytes;
      used += is_idle(each) ? 0 : each.bytes;
    }
    peak_bytes_ = std::max(peak_bytes_, used);
    while (all > std::min(2 * peak_bytes_, most_bytes)) {
      all -= newest_first_.back().bytes;
      newest_first_.pop_back();
    }
  }

  nb::object use_count_ = nb::none();
  std::list<entry> newest_first_;
  std::size_t peak_bytes_ = 0;
};

/// The pool, for one caller at a time, or null. Calls into Python may let another thread run, and
/// that one goes without. The pool is never destroyed, since Python may have ended by then.
auto borrow() {
  static bool is_lent = false;
  static pool* only = nullptr;
  std::unique_ptr<pool, decltype([](pool*) { is_lent = false; })> borrowed;
  if (only == nullptr) only = new pool(nb::module_::import_("torch"));
  if (!std::exchange(is_lent, true)) borrowed.reset(only);
  return borrowed;
}

}  // namespace

bool recycle(nb::handle tensor, std::size_t bytes) {
  const auto borrowed = borrow();
  return borrowed && borrowed->recycle(tensor, bytes);
}

std::size_t release() {
  const auto borrowed = borrow();
  return borrowed ? borrowed->release() : 0;
}

}  // namespace gradkern::python::result_pool
