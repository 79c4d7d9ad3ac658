// Runs a call on the program's own threads and memory, in place of OpenMP and `gk::tensor`.
#include "support/thread_pool.hpp"

#include <cmath>
#include <iostream>
#include <span>
#include <vector>

#include "gradkern/interop/span.hpp"
#include "gradkern/softmax.hpp"

namespace gk = gradkern;

int main() {
  example::thread_pool pool(4);
  const gk::cpu on_pool{.threads = pool.size(),
                        .executor = [&](int count, const auto& job) { pool.run(count, job); }};

  const gk::shape sizes{512, 1000};
  std::vector<float> logits(static_cast<std::size_t>(sizes.count()));
  float angle = 0;
  for (float& logit : logits) logit = std::sin(angle++);

  const auto softmax_on = [&](const gk::cpu& on) {
    std::vector<float> result(logits.size());
    gk::softmax(on, gk::as_view(std::span(logits), sizes), gk::as_view(std::span(result), sizes));
    return result;
  };
  const bool same = softmax_on(on_pool) == softmax_on(gk::cpu{});
  std::cout << "The pool and the default threads give " << (same ? "the same" : "other")
            << " results.\n";
  return same ? 0 : 1;
}
