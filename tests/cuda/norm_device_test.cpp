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
