// One call from Python, as an operation sees it. Nothing here names Python.
#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string_view>
#include <vector>

#include "gradkern/core/callback.hpp"
#include "gradkern/core/view.hpp"
#include "gradkern/ops/conv/params.hpp"
#include "gradkern/ops/spd/params.hpp"

namespace gradkern::python {

enum class element { float32, float64, bfloat16, float16, int32, int64, uint8 };

/// A view whose element type is known only at run time.
struct array {
  template <class T>
  view<T> as() const {
    return {static_cast<T*>(data), sizes, strides};
  }

  void* data;
  shape sizes;
  shape strides;
  element type;
};

enum class access { read, write };

/// What the caller gave for an argument. `None` is absent.
enum class kind { absent, array, word, other };

/// Where the caller's library wants the work to run.
struct placement {
  int threads;          ///< 0 for OpenMP's default
  std::uintptr_t pool;  ///< the address of a `parallel_for` to run on in place of OpenMP, or 0
  int device;
  std::uintptr_t stream;
  bool wait;  ///< whether the results must be ready on return
};

/// An operation reads its arguments by name, takes its results in order, and then runs. What
/// cannot be read as it is asked for throws an error that names the argument.
class call {
 public:
  virtual ~call() = default;

  virtual const char* operation() const = 0;
  virtual placement place() const = 0;
  /// That of the first array, which must be one of `accepted`.
  virtual element dtype(std::initializer_list<element> accepted) = 0;

  virtual kind given(const char* name) = 0;
  virtual array argument(const char* name, element type, access use) = 0;
  virtual array argument_of_either(const char* name, element type, element other, access use) = 0;
  virtual double number(const char* name) = 0;
  /// One number, or a sequence of them.
  virtual std::vector<double> numbers(const char* name) = 0;
  virtual int integer(const char* name) = 0;
  /// One integer, or a sequence of them.
  virtual shape integers(const char* name) = 0;
  virtual clamp_range range(const char* name) = 0;
  /// False if absent.
  virtual bool flag(const char* name) = 0;
  /// The position among `words` of the one given.
  virtual int choice(const char* name, std::initializer_list<std::string_view> words) = 0;

  /// The caller's `out`, or else new memory. Empty if the caller does not want this result.
  virtual std::optional<array> result(const shape& sizes, element type, layout order) = 0;
  /// Memory from the caller's library, for the work that this call enqueues. It takes the GIL.
  virtual void* scratch(std::size_t bytes) = 0;
  /// What the call returns beside its arrays.
  virtual void reply(const shape& sizes) = 0;
  virtual void reply(const mean_result& convergence) = 0;

  /// Refuses any argument that was not asked for, then does `work` without the GIL.
  virtual void run(detail::callback<void()> work) = 0;

  bool has(const char* name) { return given(name) != kind::absent; }
};

}  // namespace gradkern::python
