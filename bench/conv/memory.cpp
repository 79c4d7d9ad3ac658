// The memory of a network's planned convolutions, beside oneDNN's.
#include <cstdlib>
#include <fstream>
#include <iostream>
#include <stdexcept>

#ifdef __GLIBC__
#include <malloc.h>
#endif

#include "conv/layer.hpp"
#include "support/report.hpp"

namespace bench {
namespace {

/// The program's own pages that are in memory, without those of files.
double resident_bytes() {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
  std::ifstream status("/proc/self/status");
  for (std::string text; std::getline(status, text);) {
    if (text.starts_with("RssAnon:")) return 1024 * std::stod(text.substr(8));
  }
  throw std::runtime_error("--memory needs Linux");
}

/// The layers run in turn, and so share their scratch.
line weigh(const std::string& side, const std::vector<conv_job>& jobs,
           const std::function<footprint(const conv_job&)>& plan) {
  std::vector<footprint> kept;
  double weights = 0;
  double scratch = 0;
  const double before = resident_bytes();
  for (const conv_job& job : jobs) {
    const footprint& next = kept.emplace_back(plan(job));
    weights += static_cast<double>(next.weights);
    scratch = std::max(scratch, static_cast<double>(next.scratch));
  }
  const double resident = resident_bytes() - before;
  const auto mib = [](double bytes) { return text_of(bytes / (1 << 20), 4); };
  return {side, mib(weights), mib(scratch), mib(weights + scratch), mib(resident + scratch)};
}

}  // namespace

std::size_t heap_bytes() {
#ifdef __GLIBC__
  const struct mallinfo2 heap = mallinfo2();
  return heap.uordblks + heap.hblkhd;
#else
  throw std::runtime_error("--memory needs glibc");
#endif
}

void print_memory(const options& given) {
  std::vector<conv_job> jobs;
  for (const row& r : read_rows(given.rows)) {
    const layer l(r);
    jobs.push_back({l, pass::forward, operand(l.x), {l.w, 2}, operand(l.y)});
  }
  std::vector<line> lines{{"side", "packed weights", "scratch", "both", "resident, and scratch"}};
  lines.push_back(
      weigh("ours", jobs, [&](const conv_job& job) { return our_footprint(job, given); }));
#ifdef GRADKERN_HAS_ONEDNN
  lines.push_back(weigh("oneDNN", jobs, onednn_footprint));
#endif
  std::cout << "The forward plans of " << jobs.size() << " layers, in MiB. What is resident after "
            << "planning includes generated code.\n\n";
  print_markdown(std::cout, lines);
}

}  // namespace bench
