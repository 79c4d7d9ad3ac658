// The long suite: calls at ten times their usual size, and on more than 2^31 elements.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <fstream>
#include <functional>
#include <string>
#include <vector>

#include "gradkern/cpu/backend.hpp"
#include "support/catch.hpp"
#include "support/stretched.hpp"

namespace test {

using cpu_call = std::function<void(const gk::cpu&)>;
/// Runs a call, once or several times.
using runner = std::function<void(const char* name, const cpu_call&)>;
/// Stretches its tensors so many times, hands each call to the runner, and checks the results.
using scenario = std::function<void(index_t times, const runner&)>;

/// A figure from one of Linux's files on memory, or 0 if there is none.
inline std::size_t bytes_in(const char* file, const char* key) {
  std::ifstream words(file);
  for (std::string word; words >> word && word != key;) {
  }
  std::size_t kibibytes = 0;
  words >> kibibytes;
  return kibibytes << 10;
}

/// How far resident memory rises during `action`.
inline std::size_t peak_growth(const std::function<void()>& action) {
  const bool peak_was_reset = (std::ofstream("/proc/self/clear_refs") << 5 << std::flush).good();
  const std::size_t before = bytes_in("/proc/self/status", "VmHWM:");
  action();
  if (!peak_was_reset) WARN("Skipped: resident memory cannot be measured here");
  return std::max(bytes_in("/proc/self/status", "VmHWM:"), before) - before;
}

/// Runs a call on `on`, where it may take no more memory than it declares, which is returned.
inline std::size_t run_within_scratch(const gk::cpu& on, const cpu_call& call) {
  constexpr std::size_t code_and_stacks = 4 << 20;
  const std::size_t scratch = gk::workspace_size(on, call);
  CHECK(peak_growth([&] { call(on); }) <= scratch + code_and_stacks);
  return scratch;
}

/// Runs a scenario whose largest tensor has `elements` before it is stretched.
inline void check_over_2_to_31(index_t elements, std::size_t gibibytes, const scenario& run) {
  if (bytes_in("/proc/meminfo", "MemAvailable:") >> 30 < gibibytes) {
    WARN("Skipped: there are not " << gibibytes << " GiB of memory free");
    return;
  }
  run((index_t{33} << 26) / elements + 1, [](const char* name, const cpu_call& call) {
    CAPTURE(name);
    CHECK(run_within_scratch({}, call) < std::size_t{1} << 30);
  });
}

/// Runs a scenario stretched `usual` times, and ten times that. Time is printed and not judged: it
/// is the least CPU time of five runs on one thread.
inline void check_tenfold(const std::string& title, index_t usual, const scenario& run) {
  struct cost {
    const char* name;
    std::size_t scratch;
    double seconds = inf;
  };
  const auto costs_at = [&](index_t times) {
    std::vector<cost> costs;
    run(times, [&](const char* name, const cpu_call& call) {
      CAPTURE(name, times);
      const gk::cpu on{.threads = 1};
      cost found{name, run_within_scratch(on, call)};
      for (int repeat = 0; repeat < 5; ++repeat) {
        const std::clock_t start = std::clock();
        call(on);
        const auto ticks = static_cast<double>(std::clock() - start);
        found.seconds = std::min(found.seconds, ticks / CLOCKS_PER_SEC);
      }
      costs.push_back(found);
    });
    return costs;
  };
  constexpr std::size_t tiles = 1 << 20;  // a larger problem may take another kernel
  CAPTURE(title);
  const std::vector<cost> small = costs_at(usual);
  const std::vector<cost> large = costs_at(10 * usual);
  for (std::size_t i = 0; i < small.size(); ++i) {
    std::printf("%-26s %-16s %7.1f ms x %4.1f, scratch %5zu to %5zu KiB\n", title.c_str(),
                small[i].name, 1e3 * small[i].seconds, large[i].seconds / small[i].seconds,
                small[i].scratch >> 10, large[i].scratch >> 10);
    CHECK(large[i].scratch <= 10 * small[i].scratch + tiles);
  }
}

}  // namespace test
