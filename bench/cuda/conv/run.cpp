// Convolution beside cuDNN: three passes, both layouts, three precisions.
#include <atomic>
#include <future>
#include <thread>

#include "cuda/conv/cudnn.hpp"
#include "cuda/support/suite.hpp"

namespace bench::gpu {
namespace {

struct precision {
  std::string name;
  dtype type;
  /// It leaves room for the peer, which sums a whole weight gradient in f32.
  double tolerance;
};

const precision precisions[]{
    {"f32", dtype::f32, 1e-4}, {"tf32", dtype::f32, 2e-3}, {"bf16", dtype::bf16, 1e-2}};

// NOLINTBEGIN(readability-redundant-member-init)

/// One pass of one row, in each layout.
struct entry {
  row source;
  std::string pass_name;
  std::vector<conv_problem> problems{};
  std::vector<std::shared_future<planned_methods>> peers{};
};
// NOLINTEND(readability-redundant-member-init)

std::vector<entry> entries_of(const suite& all, const precision& in) {
  std::vector<entry> entries;
  for (const row& r : all.rows("conv")) {
    const layer geometry(r);
    if (geometry.groups > 1 && in.name != "f32") continue;
    for (const auto& [which, name] : conv_passes) {
      if (!all.selects(r, name)) continue;
      entry& next = entries.emplace_back(entry{r, name});
      for (const gk::layout order : {gk::channels_first, gk::channels_last}) {
        next.problems.push_back({geometry, which, in.type, order, in.name == "tf32"});
        if (all.given.ours_only) continue;
        next.peers.emplace_back(
            std::async(std::launch::deferred, plan_cudnn, next.problems.back(), all.given.engines));
      }
    }
  }
  return entries;
}

/// On every core, and before anything is timed.
void plan_peers(const std::vector<entry>& entries) {
  std::atomic<std::size_t> taken = 0;
  std::vector<std::jthread> workers(std::clamp(std::thread::hardware_concurrency(), 1U, 16U));
  for (std::jthread& worker : workers) {
    worker = std::jthread([&] {
      for (std::size_t i = taken++; i < entries.size(); i = taken++) {
        for (const auto& peer : entries[i].peers) peer.wait();
      }
    });
  }
}

contest stage(const entry& staged, const precision& in, const options& given) {
  const std::vector<conv_job> jobs(staged.problems.begin(), staged.problems.end());
  const array expected = cudnn_result(jobs[0], dtype::f32);
  contest held{.tolerance = in.tolerance,
               .bytes = jobs[0].bytes(),
               .operations = jobs[0].geometry.operations(),
               .in_f32 = jobs[0].in_full_f32()};
  for (std::size_t i = 0; i < jobs.size(); ++i) {
    const check error = writes(jobs[i].output(), expected);
    enter_ours(jobs[i], error, held.contenders);
    if (given.ours_only) continue;
    enter_fastest(staged.peers[i].get()(jobs[i]), jobs[i].order, error, in.tolerance, given,
                  held.contenders);
  }
  return held;
}

std::vector<target> targets_of(const precision& in) {
  const auto dense = [](const result& r) { return r.kind == "dense"; };
  if (in.name != "f32") return {{"dense " + in.name + ", over cuDNN", dense, over_peer, 0.8}};
  return {{"grouped f32, over cuDNN", std::not_fn(dense), over_peer, 2.5, 0.9},
          {"dense f32, over cuDNN", dense, over_peer, 1.5, 0.8}};
}

}  // namespace

void run_conv(suite& all) {
  std::vector<column> columns = layout_columns("cuDNN");
  std::erase_if(columns, [](const column& c) { return c.title == "our method"; });
  columns.insert(columns.begin() + 1,
                 {"TFLOP/s", [](const result& r) { return r.operations / r.ours().ms / 1e9; }});
  const std::vector<std::string>& chosen = all.given.precisions;
  for (const precision& in : precisions) {
    if (std::count(chosen.begin(), chosen.end(), in.name) == 0) continue;
    const std::vector<entry> entries = entries_of(all, in);
    plan_peers(entries);
    for (const entry& next : entries) {
      all.hold(next.source, next.pass_name, next.source.number("groups") > 1 ? "grouped" : "dense",
               [&] { return stage(next, in, all.given); });
    }
    all.print("Convolution, " + in.name, columns, targets_of(in));
  }
}

}  // namespace bench::gpu
