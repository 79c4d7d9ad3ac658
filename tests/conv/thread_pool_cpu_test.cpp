// A caller's pool in place of OpenMP. The tests use convolution, whose sums span tasks.
#include "../../examples/support/thread_pool.hpp"

#include <atomic>
#include <latch>
#include <set>
#include <stdexcept>

#include "conv/compute.hpp"
#include "gradkern/cpu/threads.hpp"
#include "support/catch.hpp"

namespace test {
namespace {

struct pooled {
  example::thread_pool pool{4};
  gk::cpu on{.threads = pool.size(),
             .executor = [this](int count, const auto& job) { pool.run(count, job); }};
  generator random{7};
  layer l = plain_layer({4, 16, 24, 24}, {16, 16, 3, 3}, {.padding = 1});
  layer_values values = normal_values(l, random);

  gk::tensor<double> result_of(pass which, const gk::cpu& backend) const {
    layer_values own = values;
    call<gk::cpu, double>(backend, l, which, {own.x, own.w, own.y});
    return written_by(which, own);
  }
};

}  // namespace

TEST_CASE_METHOD(pooled, "a pool's threads run every pass, with the bits of the default ones") {
  std::mutex mutex;
  std::set<std::thread::id> threads;
  gk::cpu watched = on;
  watched.executor = [&](int count, const auto& job) {
    std::latch all_started(count);  // so that no thread takes two jobs
    pool.run(count, [&](int i) {
      all_started.arrive_and_wait();
      job(i);
      const std::scoped_lock lock(mutex);
      threads.insert(std::this_thread::get_id());
    });
  };
  for (const pass which : passes) {
    threads.clear();
    CHECK(same_bits(result_of(which, watched), result_of(which, {.threads = 3})));
    CHECK(threads.size() > 1);
  }
}

TEST_CASE_METHOD(pooled, "calls may come from the pool's own threads, all at once") {
  const gk::tensor<double> alone = result_of(pass::backward_weight, {.threads = 1});
  std::atomic<int> same = 0;
  pool.run(8, [&](int) { same += same_bits(result_of(pass::backward_weight, on), alone); });
  CHECK(same == 8);
}

TEST_CASE_METHOD(pooled, "an exception reaches the caller, and never one of the pool's threads") {
  std::atomic<int> finished = 0;
  const auto all_but_one_fail = [&](index_t task, int /*worker*/) {
    if (task != 2) throw std::range_error("task");
    ++finished;
  };
  CHECK_THROWS_AS(gk::detail::team("test", on, 4).for_each(4, all_but_one_fail), std::range_error);
  CHECK(finished == 1);

  gk::cpu closed = on;
  closed.executor = [](int, const auto&) { throw std::domain_error("the pool is closed"); };
  CHECK_THROWS_AS(result_of(pass::forward, closed), std::domain_error);
  CHECK(same_bits(result_of(pass::forward, on), result_of(pass::forward, {.threads = 1})));
}

}  // namespace test
