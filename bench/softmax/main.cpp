// Softmax beside oneDNN, and its backward beside an elementwise multiply of the same buffers.
#include "softmax/job.hpp"
#include "support/machine.hpp"
#include "support/rows.hpp"
#include "support/suite.hpp"

namespace bench {
namespace {

contender multiply_contender(const softmax_job& job, gk::tensor<float>& product) {
  std::transform(job.dy.begin(), job.dy.end(), job.y.begin(), product.begin(), std::multiplies{});
  return {side::yardstick, gk::channels_first, "multiply",
          [&job] { multiply(job.dy.data(), job.y.data(), job.output.data(), job.output.size()); },
          writes(job.output, product)};
}

void stage(const gk::shape& sizes, bool backward, const options& given, const referee& judge) {
  const softmax_job job(sizes, backward);
  const index_t bytes = sizes.count() * index_t{sizeof(float)};
  // The tolerance leaves room for the peer, which sums the longest row in f32.
  contest held{
      .tolerance = 1e-3, .read_bytes = backward ? 2 * bytes : bytes, .written_bytes = bytes};
  enter_ours(job, given, held.contenders);
#ifdef GRADKERN_HAS_ONEDNN
  held.contenders.push_back(onednn_contender(job));
#endif
  gk::tensor<float> product(sizes);
  if (backward) held.contenders.push_back(multiply_contender(job, product));
  judge(held);
}

double ms_of(const std::string& method, const result& r) {
  const auto found = std::find_if(r.timings.begin(), r.timings.end(),
                                  [&](const timing& t) { return t.method == method; });
  return (found == r.timings.end() ? timing{} : *found).ms;
}

bool run(const options& given) {
  suite all(given);
  for (const row& r : read_rows(given.rows)) {
    gk::shape sizes{r.number("outer"), r.number("axis")};
    if (r.number("inner") > 1) sizes.push_back(r.number("inner"));
    for (const bool backward : {false, true}) {
      all.add(r.text("name"), backward ? "backward" : "forward", "",
              [=](const referee& judge) { stage(sizes, backward, given, judge); });
    }
  }
  const auto multiply_ms = [](const result& r) { return ms_of("multiply", r); };
  std::vector<column> columns = plain_columns("oneDNN");
  columns.push_back({"multiply", multiply_ms});
  columns.push_back({"ours / multiply",
                     [=](const result& r) { return r.ours().ms / multiply_ms(r); }, goal::low});
  for (const std::string dtype : {"bf16", "f16"}) {
    columns.push_back({dtype, [=](const result& r) { return ms_of(dtype, r); }});
    columns.push_back({"f32 / " + dtype,
                       [=](const result& r) { return r.ours().ms / ms_of(dtype, r); }, goal::high});
  }
  columns.push_back({"oneDNN's method", [](const result& r) { return r.peer().method; }});
  return all.run("Softmax, f32", columns);
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) {
  return bench::run_program(argc, argv, "softmax", bench::run);
}
