// Convolution beside oneDNN: forward, and the gradients of the input and of the weights.
#include <iostream>

#include "conv/layer.hpp"
#include "support/rows.hpp"
#include "support/suite.hpp"

namespace bench {
namespace {

/// Whether a layer is of the kind that gains most from Winograd's algorithm.
bool is_wide_3x3x3(const layer& l) {
  return l.groups == 1 && l.stride.count() == 1 && std::min(l.w[0], l.w[1]) >= 32 &&
         l.w == gk::shape{l.w[0], l.w[1], 3, 3, 3};
}

double best_ratio(const result& r) {
  return r.peer().ms / r.ours().ms;
}

double one_shot_ratio(const result& r) {
  return r.peer().ms / r.best({side::one_shot}).ms;
}

/// Best against best: each pass's own mean over each kind of row, and then each `singled_out` row.
void print_summary(const std::vector<result>& results, const line& singled_out) {
  std::vector<line> lines{
      {"rows", "pass", "with a plan", "worst", "at", "one-shot", "worst", "at"}};
  line selections{"dense", "grouped"};
  selections.insert(selections.end(), singled_out.begin(), singled_out.end());
  for (const std::string& rows : selections) {
    for (const auto& named : conv_passes) {
      std::vector<result> group = results;
      std::erase_if(group, [&](const result& r) {
        return r.pass != named.second || (r.kind != rows && r.row != rows);
      });
      line cells{rows, named.second};
      for (const auto ratio : {best_ratio, one_shot_ratio}) {
        const summary found = summarise(group, {"", ratio, goal::high});
        cells.push_back(found.count > 0 ? text_of(found.mean) : "-");
        cells.push_back(found.count > 1 ? text_of(found.worst) : "");
        cells.push_back(found.count > 1 ? found.worst_name : "");
      }
      if (cells[2] != "-") lines.push_back(cells);
    }
  }
  if (lines.size() == 1) return;
  std::cout << "Geometric means of oneDNN's best time over ours:\n\n";
  print_markdown(std::cout, lines);
}

void stage(const layer& geometry, pass which, const options& given, const referee& judge) {
  const conv_job job{geometry, which, {geometry.x, 1}, {geometry.w, 2}, {geometry.y, 3}};
  const auto hold = [&](const operand& expected, std::vector<contender> contenders) {
    enter_ours(job, expected, given, contenders);
    const index_t written = job.output().bytes();
    // The tolerance leaves room for the peer, which sums a whole weight gradient in f32.
    judge({.contenders = contenders,
           .tolerance = 1e-4,
           .operations = geometry.operations(),
           .read_bytes = job.x.bytes() + job.w.bytes() + job.y.bytes() - written,
           .written_bytes = written});
  };
#ifdef GRADKERN_HAS_ONEDNN
  with_onednn(job, given.quick, hold);
#else
  hold(reference_result(job), {});
#endif
}

bool run(const options& given) {
  if (given.memory) {
    print_memory(given);
    return true;
  }
  suite all(given);
  line singled_out;
  for (const row& r : read_rows(given.rows)) {
    const layer geometry(r);
    if (is_wide_3x3x3(geometry)) singled_out.push_back(r.text("name"));
    for (const auto& named : conv_passes) {
      all.add(r.text("name"), named.second, geometry.groups > 1 ? "grouped" : "dense",
              [=](const referee& judge) { stage(geometry, named.first, given, judge); });
    }
  }
  std::vector<column> columns = layout_columns("oneDNN");
  columns.insert(columns.begin() + 1,
                 {"GFLOP/s", [](const result& r) { return r.operations / r.ours().ms / 1e6; }});
  columns.push_back({"ratio one-shot", one_shot_ratio});
  const bool passed = all.run("Convolution, f32", columns);
  print_summary(all.results(), singled_out);
  return passed;
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) {
  return bench::run_program(argc, argv, "conv", bench::run);
}
