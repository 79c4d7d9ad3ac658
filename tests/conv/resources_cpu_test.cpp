// Threads and workspaces change how a pass runs, and never its bits.

#include <algorithm>
#include <cstddef>
#include <span>

#include "samples.hpp"
#include "support/refusal.hpp"

namespace test {
namespace {

/// A layer's tensors in one dense layout, made once for many runs.
struct tensors {
  tensors(const layer_values& values, arrangement order)
      : x(values.x, order), w(values.w, order), y(values.y, order), bias(values.bias) {}

  gk::tensor<double> run(const layer& l, pass which, const method& how) const {
    const placed<float>& output = written_by(which, *this);
    std::fill_n(output.data(), output.size(), static_cast<float>(nan));
    run_pass<float>(l, which, {x, w, y, bias}, how);
    return values_of(output);
  }

  placed<float> x, w, y, bias;
};

void run_backwards(int count, const std::function<void(int)>& job) {
  while (count > 0) job(--count);
}

/// Checks each pass of each engine, and returns the fewest jobs into which 64 threads cut any.
int check_same_bits_on_any_threads(const layer& l, generator& random) {
  const layer_values values = normal_values(l, random);
  int fewest_jobs = 64;
  for (const pass which : passes) {
    for (method how : methods_for(l, which)) {
      CAPTURE(describe(l), which, describe(how));
      const tensors on(values, how.inputs);
      how.threads = 1;
      const gk::tensor<double> alone = on.run(l, which, how);
      int most_jobs = 0;
      for (const int threads : {2, 3, 64}) {
        CAPTURE(threads);
        how.threads = threads;
        if (threads == 64) {
          how.executor = [&](int count, const auto& job) {
            most_jobs = std::max(most_jobs, count);
            run_backwards(count, job);
          };
        }
        CHECK(same_bits(on.run(l, which, how), alone));
      }
      fewest_jobs = std::min(fewest_jobs, most_jobs);
    }
  }
  return fewest_jobs;
}

}  // namespace

TEST_CASE("every engine gives the same bits on 1, 2, 3 and 64 threads", "[heavy]") {
  generator random(3);
  for (const layer& l : large_layers()) {
    CAPTURE(describe(l));
    CHECK(check_same_bits_on_any_threads(l, random) > 1);  // or it is too small to show anything
  }
}

TEST_CASE("layers of unusual shape have the same bits on any threads", "[heavy]") {
  generator random(5);
  for (const layer& l : unusual_layers()) check_same_bits_on_any_threads(l, random);
}

TEST_CASE("depthwise kernels wider than their input have the same bits on any threads") {
  generator random(4);
  for (const layer& l :
       {plain_layer({1, 32, 7, 7}, {32, 1, 9, 9}, {.padding = 4, .groups = 32}),
        plain_layer({1, 16, 14, 14}, {16, 1, 13, 13}, {.padding = 6, .groups = 16}),
        plain_layer({1, 16, 3, 40}, {16, 1, 3, 5}, {.padding = 6, .dilation = 3, .groups = 16})}) {
    check_same_bits_on_any_threads(l, random);
  }
}

TEST_CASE("one volume makes tasks for 64 threads, in every pass", "[heavy]") {
  for (const layer& l :
       {plain_layer({1, 32, 48, 48, 48}, {32, 32, 3, 3, 3}, {.padding = 1}),
        plain_layer({1, 128, 16, 16, 16}, {128, 128, 3, 3, 3}, {.padding = 1}),
        plain_layer({1, 16, 64, 64, 64}, {16, 1, 3, 3, 3}, {.padding = 1, .groups = 16})}) {
    for (const gk::layout order : {gk::channels_first, gk::channels_last}) {
      gk::tensor<float> x(l.x, order);
      gk::tensor<float> w(l.w);
      gk::tensor<float> y(l.y, order);
      for (const pass which : passes) {
        // Zeros would send Winograd's weight gradient to the direct engine.
        for (auto* factor : {&x, &w, &y}) std::fill(factor->begin(), factor->end(), 0.5F);
        int most_jobs = 0;
        const auto count_jobs = [&](int count, const auto& job) {
          most_jobs = std::max(most_jobs, count);
          run_backwards(count, job);
        };
        run_pass<float>(l, which, {x, w, y}, {.threads = 64, .executor = count_jobs});
        CAPTURE(describe(l), order, which);
        CHECK(most_jobs == 64);
      }
    }
  }
}

TEST_CASE("a thread's scratch stays under 8 MiB, whatever the volume or the kernel") {
  for (const layer& l : {
           plain_layer({1, 32, 162, 178, 194}, {1, 32, 3, 3, 3}),  // unfolded, x would take 18.7 GB
           plain_layer({1, 64, 128, 128, 128}, {64, 64, 3, 3, 3}, {.padding = 1}),
           plain_layer({1, 256, 64, 64, 64}, {256, 256, 3, 3, 3}, {.padding = 1}),
           plain_layer({1, 64, 64, 64, 64}, {64, 64, 5, 5, 5}, {.padding = 2}),
           plain_layer({1, 32, 256, 256}, {32, 1, 255, 255}, {.padding = 127, .groups = 32}),
           plain_layer({1, 64, 65536}, {64, 1, 16384}, {.groups = 64}),
           plain_layer({1, 1, 64, 64, 64}, {1, 1, 63, 63, 63}, {.padding = 31}),
           plain_layer({1, 1, 20000, 32}, {1, 1, 700, 2}, {.stride = 100, .dilation = {1, 9}}),
           plain_layer({1, 96, 4096, 4096}, {96, 1, 13, 13}, {.padding = 6, .groups = 96}),
           plain_layer({1, 2, 600000}, {2, 2, 500000}),
           plain_layer({1, 3, 90000}, {8, 3, 70000}),
           plain_layer({1, 128, 90, 90}, {2, 128, 76, 76}),
           plain_layer({1, 16, 60, 60}, {64, 16, 22, 22}),
           plain_layer({1, 16, 100, 100}, {64, 16, 64, 64}),
           plain_layer({1, 32, 40, 40, 40}, {32, 32, 11, 11, 11}),
           transposed_layer({1, 21, 16, 16}, {21, 21, 64, 64}, {.stride = 32}),
       }) {
    for (const gk::layout order : {gk::channels_first, gk::channels_last}) {
      gk::tensor<float> w(l.w);
      const operands<float> outline{{nullptr, l.x, order}, w, {nullptr, l.y, order}};
      for (const pass which : passes) {
        // A plan holds the packed weights, which do not count.
        const std::size_t bytes = gk::workspace_size(gk::cpu{}, [&](const gk::cpu& dry) {
          run_pass(l, which, outline,
                   {.backend = method::plan, .threads = 1, .workspace = dry.workspace});
        });
        CAPTURE(describe(l), order, which);
        CHECK(bytes < std::size_t{8} << 20);
      }
    }
  }
}

TEST_CASE("the plans of ResNet-18's layers at batch 1 take under 768 KiB of scratch") {
  for (const index_t channels : {64, 128, 256, 512}) {
    const index_t side = 56 * 64 / channels;
    const layer l =
        plain_layer({1, channels, side, side}, {channels, channels, 3, 3}, {.padding = 1});
    gk::tensor<float> w(l.w);
    const operands<float> outline{
        {nullptr, l.x, gk::channels_last}, w, {nullptr, l.y, gk::channels_last}};
    const std::size_t bytes = gk::workspace_size(gk::cpu{}, [&](const gk::cpu& dry) {
      run_pass(l, pass::forward, outline,
               {.backend = method::plan, .threads = 1, .workspace = dry.workspace});
    });
    CAPTURE(channels);
    CHECK(bytes < std::size_t{768} << 10);
  }
}

TEST_CASE("the bias gradient has the same bits on 1, 2, 3 and 64 threads") {
  generator random(1);
  for (const gk::shape& sizes : {gk::shape{3, 2, 200, 210}, gk::shape{2, 300, 50, 51}}) {
    const gk::tensor<double> values = random_normal(sizes, random);
    for (const arrangement order : arrangements) {
      const placed<float> dy(values, order);
      const auto dbias_on = [&](const gk::cpu& on) {
        gk::tensor<float> dbias({sizes[1]});
        gk::conv_backward_bias(on, dy, dbias);
        return dbias;
      };
      CAPTURE(to_string(sizes), order);
      const gk::tensor<float> alone = dbias_on({.threads = 1});
      CHECK(same_bits(dbias_on({.threads = 2}), alone));
      CHECK(same_bits(dbias_on({.threads = 3}), alone));
      CHECK(same_bits(dbias_on({.threads = 64, .executor = run_backwards}), alone));
    }
  }
}

TEST_CASE("every engine runs in exactly the workspace that it asks for, and in no less") {
  constexpr std::byte dirt{0xFF};  // NaN, in any dtype
  constexpr std::size_t margin = 129;
  generator random(2);
  for (const layer& l : small_layers()) {
    const layer_values values = normal_values(l, random);
    for (const pass which : passes) {
      for (method how : methods_for(l, which)) {
        CAPTURE(describe(l), which, describe(how));
        const tensors on(values, how.inputs);
        const gk::tensor<double> want = on.run(l, which, how);
        const std::size_t bytes = gk::workspace_size(gk::cpu{}, [&](const gk::cpu& dry) {
          const auto outline = [](const gk::view<float>& v) {
            return gk::view<float>(nullptr, v.sizes(), v.strides());
          };
          how.workspace = dry.workspace;
          run_pass<float>(l, which, {outline(on.x), outline(on.w), outline(on.y)}, how);
        });

        std::vector<std::byte> memory(margin + bytes + margin, dirt);
        how.workspace = std::span(memory).subspan(margin, bytes);
        CHECK(same_bits(on.run(l, which, how), want));
        std::fill_n(how.workspace.data(), bytes, dirt);
        CHECK(std::count(memory.begin(), memory.end(), dirt) == std::ssize(memory));

        how.workspace = std::span(memory).subspan(margin, bytes - 1);
        const auto starved = [&] { run_pass<float>(l, which, {on.x, on.w, on.y}, how); };
        check_refused(written_by(which, on), starved,
                      {"the workspace has", std::to_string(bytes).c_str()});
      }
    }
  }
}

TEST_CASE("bad settings of the CPU back end are refused before any write") {
  const gk::tensor<double> x({2, 4, 6, 6});
  const gk::tensor<double> w({4, 4, 1, 1});
  const gk::tensor<double> y = filled(x.sizes(), nan);
  const gk::cpu negative{.threads = -1};
  const gk::cpu in_y{.workspace = {y.data(), 64}};
  check_refused(y, [&] { gk::conv(negative, x, w, y); }, {"threads is -1"});
  check_refused(y, [&] { gk::conv(gk::cpu{.threads = 1 << 30}, x, w, y); }, {"0 to 4096"});
  check_refused(y, [&] { gk::conv(in_y, x, w, y); }, {"the workspace overlaps y"});
}

}  // namespace test
