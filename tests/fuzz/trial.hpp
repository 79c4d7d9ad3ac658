// Turns a fuzzer's bytes into the arguments of a call, and makes the call.
//
// A program here defines `fuzz::attempt`. Only `gk::invalid_argument` may come out of it: any other
// exception, a sanitizer's report, a large allocation or a slow input is a fault.
#pragma once

#include <fuzzer/FuzzedDataProvider.h>

#include <bit>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <new>
#include <vector>

#include "gradkern/core/per_axis.hpp"
#include "gradkern/core/view.hpp"
#include "gradkern/cpu/backend.hpp"

namespace gk = gradkern;

namespace fuzz {

using gk::index_t;

inline void require(bool holds) {
  if (!holds) std::abort();
}

/// With GRADKERN_FUZZ_TRACE set, prints what was drawn, so that a finding can become a test.
template <class Value>
Value traced(const char* name, const Value& value) {
  static const bool wanted = std::getenv("GRADKERN_FUZZ_TRACE") != nullptr;
  if (wanted) std::fprintf(stderr, "%s\n", gk::detail::message(name, " ", value).c_str());
  return value;
}

/// What a `*_shape` helper gave, which a view must accept.
inline gk::shape helped(const gk::shape& sizes) {
  try {
    return gk::view<float>(nullptr, sizes).sizes();
  } catch (const gk::invalid_argument&) {
    std::abort();
  }
}

class trial {
 public:
  trial(const std::uint8_t* data, std::size_t size) : bytes_(data, size) {}

  int between(int least, int most) { return bytes_.ConsumeIntegralInRange(least, most); }
  int choice(const char* name, int count) { return traced(name, between(0, count - 1)); }
  bool rarely() { return between(0, 127) == 100; }
  double real() { return std::bit_cast<double>(bytes_.ConsumeIntegral<std::uint64_t>()); }

  /// Mostly small, so that calls pass their checks, and else near where arithmetic overflows.
  index_t number() {
    const int kind = between(0, 127);
    if (kind < 96) return 1 + kind % 4;
    if (kind < 108) return between(0, 255);
    if (kind < 123) return (index_t{1} << between(0, 56)) + between(-1, 1);
    if (kind < 126) return 0;
    return kind == 126 ? bytes_.ConsumeIntegral<index_t>() >> between(0, 63) : -1;
  }

  gk::shape numbers(int count) {
    gk::shape values;
    while (values.rank() < count) values.push_back(number());
    return values;
  }

  gk::shape any_shape() { return numbers(between(0, gk::max_rank)); }

  /// `sizes`, but now and then something else.
  gk::shape usually(const gk::shape& sizes) { return rarely() ? any_shape() : sizes; }

  gk::per_axis parameter(const char* name, int rank) {
    const int kind = between(0, 2);
    return traced(name, usually(numbers(kind == 2 ? rank : kind)));
  }

  /// A view in any layout. A small one has memory of exactly its reach, and a large one has none.
  template <class T = float>
  gk::view<T> tensor(const char* name, const gk::shape& sizes) {
    const gk::view<T> empty = laid_out<T>(traced(name, usually(sizes)));
    traced("  strides", empty.strides());
    index_t below = 0;
    index_t above = 0;
    for (int axis = 0; axis < empty.rank() && !empty.empty(); ++axis) {
      const index_t reach = (empty.size(axis) - 1) * empty.stride(axis);
      (reach < 0 ? below : above) += std::abs(reach);
    }
    if (empty.size() > 256 || below + above > 4096) {
      has_memory_ = false;
      return empty;
    }
    const auto memory = std::make_shared<std::vector<T>>(empty.empty() ? 0 : below + above + 1);
    owned_.push_back(memory);
    return {memory->data() + below, empty.sizes(), empty.strides()};
  }

  /// A dry run of `call(on)`.
  template <class Call>
  void plan(const Call& call) {
    on_.threads = traced("threads", rarely() ? between(-1, 4097) : between(1, 4));
    try {
      traced("workspace", gk::workspace_size(on_, call));
    } catch (const std::bad_alloc&) {  // a need of over 2^56 bytes
      require(!has_memory_);
    }
  }

  /// A dry run, then a real one if every tensor has memory.
  template <class Call>
  void run(const Call& call) {
    plan(call);
    if (has_memory_ && on_.threads <= 4) call(on_);
  }

 private:
  template <class T>
  gk::view<T> laid_out(const gk::shape& sizes) {
    const int kind = between(0, 7);
    if (kind < 7) return {nullptr, sizes, kind < 4 ? gk::channels_first : gk::channels_last};
    gk::shape strides;
    while (strides.rank() < sizes.rank()) {
      const index_t stride = number();
      strides.push_back(between(0, 3) == 3 ? ~stride : stride);
    }
    return {nullptr, sizes, strides};
  }

  FuzzedDataProvider bytes_;
  std::vector<std::shared_ptr<void>> owned_;
  bool has_memory_ = true;
  // One thread takes every worker's share, so that an input always does the same.
  gk::cpu on_{.executor = [](int count, const auto& job) {
    for (int i = 0; i < count; ++i) job(i);
  }};
};

void attempt(trial& t);

}  // namespace fuzz

// NOLINTNEXTLINE(readability-identifier-naming,misc-definitions-in-headers): libFuzzer's `main`
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  try {
    fuzz::trial t(data, size);
    fuzz::attempt(t);
  } catch (const gk::invalid_argument& error) {
    fuzz::traced("refused", error.what());
  }
  return 0;
}
