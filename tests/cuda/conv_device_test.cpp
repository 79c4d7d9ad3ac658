// What only calls on device memory show: graphs, workspaces, errors, and very large tensors.

#include "conv/samples.hpp"
#include "support/refusal.hpp"
#include "support/resident.hpp"

namespace test {
namespace {

/// The same memory in another layout, `shift` elements on.
template <class T>
gk::view<T> as(const resident<T>& memory, const gk::shape& sizes, gk::layout order,
               index_t shift = 0) {
  return {memory.data() + shift, sizes, order};
}

}  // namespace

TEST_CASE("every pass gives the same bits in a graph, with a workspace or without", "[card]") {
  generator random(1);
  for (const layer& l : large_layers()) {
    const index_t most = std::max({l.x.count(), l.w.count(), l.y.count()});
    const resident<float> in({most});
    in.set(0, random_normal({most}, random));
    for (const pass which : passes) {
      for (const gk::layout order : {gk::channels_first, gk::channels_last}) {
        const gk::shape& sizes = written_by(which, l);
        const auto into = [&](const resident<float>& out) {
          operands<float> on{as(in, l.x, order), as(in, l.w, order), as(in, l.y, order)};
          written_by(which, on) = as(out, sizes, order);
          return [&l, which, on](const gk::cuda& cuda) { call(cuda, l, which, on); };
        };
        CAPTURE(describe(l), which, order);
        const resident<float> first(sizes);
        into(first)({});
        for (const bool lent : {false, true}) {
          const resident<float> again(sizes);
          const resident<char> space({gk::workspace_size(gk::cuda{}, into(again))});
          run_as_graph({space.data(), lent ? static_cast<std::size_t>(space.size()) : 0},
                       into(again));
          CHECK(same_bits(again.get(), first.get()));
        }
      }
    }
  }
}

TEST_CASE("a convolution's workspace that was sized on null pointers serves at any alignment") {
  for (const layer& l : {plain_layer({4, 32, 20, 20}, {32, 32, 3, 3}),
                         plain_layer({4, 32, 40, 40}, {32, 1, 3, 3}, {.groups = 32})}) {
    const resident<float> in({l.x.count() + 1}, 0);
    const resident<float> out({l.x.count() + 1});
    for (const pass which : passes) {
      const auto none = [](const gk::shape& sizes) {
        return gk::view<float>(nullptr, sizes, gk::channels_last);
      };
      const operands<float> outline{none(l.x), none(l.w), none(l.y)};
      const std::size_t bytes =
          gk::workspace_size(gk::cuda{}, [&](auto dry) { call(dry, l, which, outline); });
      const resident<char> space({bytes});
      for (const index_t shift : {0, 1}) {
        const auto at = [&](const gk::shape& sizes) {
          return as(in, sizes, gk::channels_last, shift);
        };
        operands<float> on{at(l.x), at(l.w), at(l.y)};
        const gk::shape& sizes = written_by(which, l);
        written_by(which, on) = as(out, sizes, gk::channels_last, shift);
        CAPTURE(describe(l), which, shift);
        call(gk::cuda{.workspace = {space.data(), bytes}}, l, which, on);
        CHECK(relative_error(out.get(shift, sizes), filled(sizes, 0)) == 0);
        if (bytes == 0) continue;
        check_refused(
            [&] {
              call(gk::cuda{.workspace = {space.data(), 1}}, l, which, on);
            },
            {"workspace has 1"});
      }
    }
  }
}

TEST_CASE("a CUDA error is an exception that names the call, and the next call works") {
  // One weight in memory, but a terabyte once it is packed.
  const resident<float> one({1}, 0);
  const resident<float> y({1, 1 << 19, 1});
  const auto everywhere = [&](const gk::shape& sizes) {
    return gk::view(one.data(), sizes, gk::shape{0, 0, 0});
  };
  std::string what;
  try {
    gk::conv(gk::cuda{}, everywhere({1, 1 << 18, 1}), everywhere({1 << 19, 1 << 18, 1}), y);
  } catch (const gk::cuda_error& error) {
    what = error.what();
    CHECK(error.code() == cudaErrorMemoryAllocation);
  }
  CHECK(what.starts_with("conv: cudaMallocFromPoolAsync failed"));
  gk::conv(gk::cuda{}, everywhere({1, 2, 1}), everywhere({1 << 19, 2, 1}), y);
  CHECK(relative_error(y.get(), filled(y.sizes(), 0)) == 0);
}

TEST_CASE("convolution reaches the end of more than 2^31 elements", "[huge]") {
  if (!has_gigabytes(14)) return;
  using half = gk::bfloat16;
  const index_t all = (index_t{1} << 31) + (1 << 24);
  const resident<half> x({all}, 0);
  const resident<half> y({all});
  x.set(all - 1, filled({1}, 2));
  for (const gk::shape& sizes : {gk::shape{1, 32, all >> 15, 1024}, gk::shape{all >> 10, 32, 4, 8},
                                 gk::shape{1, 32, 1, all >> 5}, gk::shape{1, 2, 1, all >> 1}}) {
    for (const index_t groups : {index_t{1}, sizes[1]}) {
      for (const gk::layout order : {gk::channels_first, gk::channels_last}) {
        CAPTURE(to_string(sizes), groups, order);
        const gk::conv_params params{.padding = {0, 1}, .groups = groups};
        const resident<half> w({sizes[1], sizes[1] / groups, 1, 3});
        w.set(0, filled(w.sizes(), 3));
        const auto last = [](const resident<half>& v, index_t back = 0) {
          return v.get(v.size() - 1 - back, {1})(0);
        };
        const gk::view<half> in = as(x, sizes, order);
        const gk::view<half> out = as(y, sizes, order);
        for (const bool forward : {true, false}) {
          y.set(all - 1, filled({1}, nan));
          forward ? gk::conv(gk::cuda{}, in, w, out, params)
                  : gk::conv_backward_input(gk::cuda{}, in, w, out, params);
          CHECK(last(y) == 6);
          CHECK(last(y, out.stride(3)) == 6);
          CHECK(last(y, 2 * out.stride(3)) == 0);
        }
        gk::conv_backward_weight(gk::cuda{}, out, in, w, params);
        CHECK(relative_error(w.get(w.size() - 3, {3}),
                             gk::view(std::array{0.0, 12.0, 12.0}.data(), {3})) == 0);
        const resident<half> dbias({sizes[1]});
        gk::conv_backward_bias(gk::cuda{}, out, dbias);
        CHECK(last(dbias) == 12);
      }
    }
  }
}

}  // namespace test
