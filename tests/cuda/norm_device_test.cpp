#include "norm/passes.hpp"
#include "support/gpu.hpp"
#include "support/resident.hpp"

namespace test {

TEST_CASE(
    "a norm gives the same bits in a graph, with a workspace that was sized on null pointers") {
  generator random(1);
  const gk::shape sizes{2, 3, 9000};
  const gk::shape sets{2, 3, 2};
  // One element on, the tensors take other kernels than aligned ones would.
  for (const index_t shift : {0, 1}) {
    const resident<float> memory({sizes.count() + 1}, 0);
    memory.set(shift, random_normal(sizes, random));
    const auto both_passes = [&](const gk::cuda& on, const float* x, float* out, double* moments,
                                 float* dscale) {
      gk::instance_norm(on, gk::view(x, sizes), {}, gk::view(out, sizes), gk::view(moments, sets));
      gk::instance_norm_backward(on, gk::view(out, sizes), gk::view(x, sizes), {},
                                 gk::view(moments, sets), gk::view(out, sizes),
                                 {.scale = gk::view(dscale, {3})}, {.activation = gk::silu});
    };
    const resident<double> moments(sets);
    const resident<float> dscale({3});
    const resident<float> expected(sizes);
    const resident<float> found(sizes);
    both_passes({}, memory.data() + shift, expected.data(), moments.data(), dscale.data());
    const std::size_t bytes = gk::workspace_size(
        gk::cuda{}, [&](auto dry) { both_passes(dry, nullptr, nullptr, nullptr, nullptr); });
    const resident<char> space({bytes});
    run_as_graph({space.data(), bytes}, [&](const gk::cuda& on) {
      both_passes(on, memory.data() + shift, found.data(), moments.data(), dscale.data());
    });
    CHECK(same_bits(found.get(), expected.get()));
  }
}

TEST_CASE("each way to share out a norm's cells gives the reference's results") {
  generator random(2);
  const auto check = [&](gk::norm_kind kind, const gk::shape& sizes, arrangement how,
                         bool plain = false) {
    CAPTURE(int(kind), to_string(sizes), int(how), plain);
    norm_case c(kind, sizes, random, {.activation = plain ? gk::activation{} : gk::silu});
    c.has_residual = !plain;
    c.has_running = kind == batch;
    const results exact = c.exact();
    const results found = c.in(how).run<float>(gpu{});
    for (const auto result :
         {&results::y, &results::moments, &results::running_variance, &results::dx,
          &results::dresidual, &results::dscale, &results::dshift})
      CHECK(relative_error(found.*result, exact.*result) < 1e-5);
  };
  check(batch, {37, 12, 3, 3}, arrangement::channels_first);  // whose rows count as channels
  check(batch, {50, 2, 100}, arrangement::channels_first);    // chunks that start within a row
  // Rows of one thread, of part of a warp, of several warps, and too long for a block's registers.
  for (const index_t channels : {4, 48, 60, 600, 4096, 4100})
    check(layer, {channels < 1000 ? 70 : 9, channels}, arrangement::channels_last, true);
  check(rms, {1100, 40}, arrangement::channels_last, true);
  check(layer, {3, 70, 28}, arrangement::channels_first);
}

TEST_CASE("an aligned crop is normalised as its copy is") {
  generator random(3);
  const placed<float> x(random_normal({2, 2, 4, 5, 12}, random));
  const auto crop = x.slice(3, 1, 4).slice(4, 4, 12);
  const gk::tensor<float> expected(crop.sizes());
  gk::batch_norm(gk::reference{}, crop, {}, expected);
  gk::batch_norm(gpu{}, crop, {}, crop);
  CHECK(relative_error(crop, expected) < 2e-6);
}

TEST_CASE("a norm's gradient takes the sums that it is given") {
  namespace norms = gk::detail::norms;
  generator random(4);
  for (const gk::norm_kind kind : {instance, batch}) {
    // With dy all zeros, the gradients come from those sums alone.
    const norm_case c(kind, {3, 4, 8}, random);
    const values zeros = filled(c.x.sizes(), 0);
    const values sums = random_normal({3, 4, 2}, random);
    const values moments = c.exact().moments;
    const auto gradients = [&](const auto& on) {
      std::array found{values(c.x.sizes()), values({4}), values({4})};
      auto p = norms::describe_backward<double>({"test", kind}, on, zeros, c.x, {.scale = c.scale},
                                                moments, found[0], {found[1], found[2]}, {});
      p.sums = {sums.data(), 3, 4, kind == batch};
      run(on, p);
      return found;
    };
    const auto expected = gradients(gk::reference{});
    const auto found = gradients(gpu{});
    for (std::size_t i = 0; i < found.size(); ++i)
      CHECK(relative_error(found.at(i), expected.at(i)) < 1e-13);
  }
}

TEST_CASE("norms reach the end of more than 2^31 elements", "[huge]") {
  if (!has_gigabytes(10)) return;
  const index_t all = (index_t{1} << 31) + 8192;
  for (const gk::layout order : {gk::channels_first, gk::channels_last}) {
    for (const gk::norm_kind kind : {instance, layer}) {
      // All zeros but the last element, which lies sqrt(cells - 1) deviations from its set's mean.
      const index_t channels = kind == layer ? 64 : order == gk::channels_first ? 1 : 8;
      const resident<float> memory({all}, 0);
      memory.set(all - 1, filled({1}, 1));
      const gk::view x(memory.data(), {1, channels, all / channels}, order);
      kind == layer ? gk::layer_norm(gk::cuda{}, x, {}, x, {.eps = 0})
                    : gk::instance_norm(gk::cuda{}, x, {}, x, {.eps = 0});
      const auto cells = static_cast<double>(kind == layer ? channels : all / channels);
      CHECK(relative_error(memory.get(all - 1, {1}), filled({1}, std::sqrt(cells - 1))) < 1e-5);
    }
  }
}

}  // namespace test
