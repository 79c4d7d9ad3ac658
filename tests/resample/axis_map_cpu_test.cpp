// What kernels assume of an axis's map. Their tables and bands are sized by it.
#include "resample/passes.hpp"

namespace test {
namespace {

/// Of any length up to 2^27, where f32 is at its coarsest and beyond.
gk::detail::axis_map random_map(generator& random) {
  const auto any_size = [&] { return pick(random, 1, index_t{1} << pick(random, 1, 26)); };
  const index_t in = any_size();
  const index_t sizes[]{2 * in, (in + 1) / 2, pick(random, 1, 2 * in), any_size()};
  const index_t out = sizes[pick(random, 0, 3)];
  const gk::detail::resample_sides sides{"test", "x", {1, 1, in}, "y", {1, 1, out}};
  const index_t kind = pick(random, 0, 4);
  if (kind == 4) return axis_maps(sides, gk::detail::adaptive_windows{})[2];
  gk::resample_params params{static_cast<mode>(std::min<index_t>(kind, 2)), kind == 3};
  if (pick(random, 0, 2) == 0) {
    params.scale = (static_cast<double>(out) + 0.9) / static_cast<double>(in);
  }
  return axis_maps(sides, params)[2];
}

}  // namespace

TEST_CASE("a map's transpose is exact, and its bounds hold, on axes of any length") {
  generator random(1);
  for (int trial = 0; trial < 20000; ++trial) {
    gk::detail::axis_map map = random_map(random);
    const index_t i = trial % 4 == 0 ? map.in - 1 : pick(random, 0, map.in - 1);
    const gk::detail::interval outputs = map.outputs_of(i);
    bool exact = true;
    for (const index_t o : {outputs.begin - 1, outputs.begin, outputs.end - 1, outputs.end}) {
      if (o >= 0 && o < map.out) exact &= map.inputs_of(o).contains(i) == outputs.contains(o);
    }

    map.transposed = trial % 3 != 0;
    const index_t targets = map.transposed ? map.in : map.out;
    const index_t begin = trial % 4 == 0 ? targets - 1 : pick(random, 0, targets - 1);
    const index_t count = std::min(pick(random, 1, 3), targets - begin);
    const gk::detail::interval read = map.sources_of(begin);
    const bool bounded = map.sources_of(begin + count - 1).end - read.begin <= map.span(count);
    const bool doubles = targets > (map.transposed ? map.out : map.in);
    const index_t band = doubles ? (begin + 1) / 2 - 1 : 2 * begin - 1;
    const bool banded =
        !map.is_dyadic() || intersect(read, {band, band + (doubles ? 2 : 4)}).size() == read.size();
    CAPTURE(map.rule, map.in, map.out, map.out_length, map.transposed, i, begin);
    CAPTURE(exact, bounded, banded);
    REQUIRE((exact && bounded && banded));
  }
}

}  // namespace test
