// What only the CPU's SPD calls have: threads, a host's workspace, and weights that are read at
// once.
#include "gradkern/cpu/backend.hpp"
#include "spd/operations.hpp"
#include "support/refusal.hpp"

namespace test::spd {

TEST_CASE("SPD calls run in a workspace of the size that they ask for") {
  generator random(8);
  const values x = random_matrices('p', {50}, 5, random);
  const values y = filled(x.sizes(), nan);
  const gk::view<double> none(nullptr, x.sizes());
  std::vector<std::byte> memory(gk::workspace_size(gk::cpu{.threads = 2}, [&](const gk::cpu& dry) {
    f64::forward({2, dry.workspace}, "logm", {none}, {none});
  }));
  const gk::workspace short_of_one(memory.data(), memory.size() - 1);
  check_refused(y, [&] { f64::forward({2, short_of_one}, "logm", {x}, {y}); }, {"workspace"});
  f64::forward({2, memory}, "logm", {x}, {y});
  CHECK(same_bits(y, result_of({1}, "logm", {x})));
}

TEST_CASE("SPD calls refuse a negative number of threads") {
  const values y = filled({3, 3}, 7);
  check_refused(y, [&] { f64::forward({-1}, "logm", {y}, {y}); }, {"threads is -1"});
}

TEST_CASE("bad weights are refused before a mean is written") {
  const backend on{GENERATE(0, 1)};
  generator random(5);
  const values x = random_matrices('p', {4}, 3, random);
  const values mean = filled({3, 3}, 7);
  const auto refused = [&](double weight, const char* phrase) {
    check_refused(mean, [&] { f64::mean(on, {x, filled({4}, weight)}, mean); }, {phrase});
  };
  refused(-1, "weights holds -1");
  refused(nan, "weights holds nan");
}

TEST_CASE("the error advises the diagonal target where the diagonal spans many decades") {
  const backend on{GENERATE(0, 1)};
  const double faint = GENERATE(0.5, 1e-8);
  const values x = tiled(filled({2, 2}, 1), 5);
  for (index_t i = 0; i < 5; ++i) {
    x(i, 0, 1) = x(i, 1, 0) = i == 3 ? faint : 0;
    x(i, 1, 1) = i == 3 ? faint * faint : 1;
  }
  const auto advises = [](const auto& call) {
    try {
      call();
    } catch (const gk::numeric_error& error) {
      return std::string(error.what()).find("\"diagonal\"") != std::string::npos;
    }
    FAIL("nothing was thrown");
    return false;
  };
  const bool mixed = faint < 0.5;
  CHECK(advises([&] { f64::mean(on, {x}, values({2, 2})); }) == mixed);
  const values shared = values_of(x.slice(0, 3, 4));
  CHECK(advises([&] { result_of(on, "spd_distance", {shared, x}); }) == mixed);
  CHECK(advises([&] { f64::forward(on, "logm", {x}, {x}); }) == mixed);
}

}  // namespace test::spd
