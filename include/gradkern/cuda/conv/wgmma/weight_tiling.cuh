// The candidate tilings of the weight gradient, and their estimated times.
//
// An *atom* is a cell's worth of channels under one tap. A fragment's rows are one or two atoms of
// x. The columns are atoms of dy: either further channels, or the same ones at three shifts along
// an axis, which then stand for that axis's taps.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "gradkern/cuda/conv/wgmma/outline.cuh"

namespace gradkern::detail::gpu::wgmma {

/// What is fixed when a weight kernel is compiled. Registers limit the warpgroups.
struct weight_variant {
  int columns, max_groups;
  int y_cell_bytes;  // for 16-bit elements
};
inline constexpr std::array<weight_variant, 5> weight_variants{
    {{48, 5, 32}, {64, 5, 128}, {96, 5, 64}, {128, 4, 128}, {192, 3, 128}}};

inline constexpr int max_weight_groups = 5;
inline constexpr int max_atoms = 2 * max_weight_groups;
inline constexpr int step_positions = 16;
inline constexpr int max_box_steps = 32;
/// The start of the arena has the ring's barriers, and one for the buffers of TF32.
inline constexpr int buffer_barrier = ring_barrier_bytes;
inline constexpr int weight_header_bytes = swizzle_period;

/// The positions of one stage. A step takes two octets, which lie side by side or, if the box is
/// only 8 wide, in neighbouring rows.
struct weight_box {
  ndhw<int> positions;
  axis_order order;
};

/// The boxes that cover `extent` with nearly the fewest positions, and one of a single step, which
/// always fits.
inline std::vector<weight_box> weight_boxes(const ndhw<index_t>& extent) {
  std::vector<std::pair<double, weight_box>> found;
  const std::vector<axis_order> orders = axis_orders(extent);
  const index_t all = extent[0] * extent[1] * extent[2] * extent[3];
  weight_box box{};
  const auto extend = [&](const auto& self, std::size_t i, int capacity) -> void {
    if (i == 4) {
      const int size = volume_of(box.positions);
      const double price = box.order[0] == orders.front()[0] ? 1 : 1.1;  // for scattered rows
      if (size >= 64 || size >= all)
        found.emplace_back(price * static_cast<double>(cover(extent, box.positions) * size), box);
      return;
    }
    const std::size_t axis = box.order[i];
    const int unit = i == 1 && box.positions[box.order[0]] == 8 ? 2 : 1;
    for (int limit = std::min(capacity, 32); limit >= unit; limit = box.positions[axis] / 2) {
      box.positions[axis] = static_cast<int>(even_piece(extent[axis], limit, unit));
      self(self, i + 1, capacity / box.positions[axis]);
    }
  };
  for (const axis_order& order : orders) {
    box.order = order;
    for (const int width : {8, 16, 64}) {
      box.positions[order[0]] = width;
      extend(extend, 1, max_box_steps * step_positions / width);
    }
  }
  const double least =
      std::ranges::min(found, {}, [](const auto& each) { return each.first; }).first;
  std::vector<weight_box> kept{{{1, 1, 1, 1}, orders.front()}};
  kept[0].positions[kept[0].order[0]] = 8;
  kept[0].positions[kept[0].order[1]] = 2;
  for (const auto& [cost, each] : found) {
    if (cost <= 1.08 * least) kept.push_back(each);
  }
  return kept;
}

struct weight_tiling {
  const weight_variant& variant() const {
    return weight_variants[static_cast<std::size_t>(variant_index)];
  }
  /// TF32 has cells of 128 bytes only, and two buffers for dy after its ring (weight_products.cuh).
  bool is_tf32() const { return element_bytes == 4; }
  int y_cell_bytes() const { return is_tf32() ? 128 : variant().y_cell_bytes; }
  int y_channels() const { return variant().columns / (stack != no_axis ? stacked_taps : 1); }
  int y_chunks() const { return y_channels() * element_bytes / y_cell_bytes(); }
  int x_atom_channels() const { return x_cell_bytes / element_bytes; }
  int x_channels() const { return x_chunks * x_atom_channels(); }
  int atoms() const { return x_chunks * volume_of(run); }
  int atoms_per_fragment() const { return fragment_rows / x_atom_channels(); }
  int groups() const { return static_cast<int>(ceil_div(atoms(), atoms_per_fragment())); }
  int steps() const { return volume_of(box) / step_positions; }

  /// The taps that x's atoms go through, and the positions that boxes do. Along a stacked axis it
  /// is dy that shifts, so the positions are those of x.
  ndhw<index_t> taps(const layer_outline& o) const {
    ndhw<index_t> counts = o.taps;
    counts[stack] = 1;
    return counts;
  }
  ndhw<index_t> extent(const layer_outline& o) const {
    ndhw<index_t> sizes = o.targets;
    sizes[stack] = o.sources[stack];
    return sizes;
  }
  /// Blocks of one *kind* sum the same weights, each over its *portion* of the boxes.
  index_t kinds(const layer_outline& o) const {
    return ceil_div(o.source_channels, x_channels()) * ceil_div(o.target_channels, y_channels()) *
           cover(taps(o), run);
  }

  /// Whether each sum is whole after one chain in one block, so that there are no shares to add.
  bool has_whole_sums(const layer_outline& o) const {
    return portions == 1 && cover(extent(o), box) * steps() * element_bytes / 2 <= max_chain_steps;
  }

  // A stage has x's patches, by chunk, and then dy's.
  int x_patches() const { return x_chunks * x.patches(); }
  int y_offset() const { return x_patches() * x.slot_bytes(x_cell_bytes); }
  int y_bytes() const { return y_chunks() * y.slot_bytes(y_cell_bytes()); }
  int buffer_bytes() const { return is_tf32() ? 2 * y_bytes() : 0; }
  int loaded_bytes() const {
    return x_patches() * x.cells() * x_cell_bytes + y_chunks() * y.cells() * y_cell_bytes();
  }

  template <class Visit>
  static void for_each(const layer_outline& o, const Visit& visit) {
    weight_tiling t;
    t.element_bytes = o.element_bytes;
    const std::vector<weight_box> boxes = weight_boxes(o.targets);
    for (t.stack = 0; t.stack < 4; ++t.stack) {
      if (t.stack != no_axis && !o.can_stack(t.stack)) continue;
      for (t.variant_index = 0; t.variant_index < std::ssize(weight_variants); ++t.variant_index) {
        if (t.stack != no_axis && t.variant().columns % stacked_taps != 0) continue;
        if (t.y_channels() * t.element_bytes % t.y_cell_bytes() != 0) continue;
        if (t.y_channels() > (t.is_tf32() ? 64 : 48) && t.y_channels() >= 2 * o.target_channels)
          continue;
        for (const int channels : {32, 64}) {
          t.x_cell_bytes = channels * t.element_bytes;
          if (channels == 32 || (o.source_channels > 32 && !t.is_tf32()))
            t.for_each_run(o, boxes, visit);
        }
      }
    }
  }

  int element_bytes = 2;
  int variant_index = 0;
  std::size_t stack = no_axis;
  int x_cell_bytes = 0;
  int x_chunks = 1;
  ndhw<int> run{1, 1, 1, 1};  // a block's taps
  ndhw<int> box{};
  patch_shape x, y;
  ring_layout stages;
  index_t portions = 1;
  double cycles = 0;

 private:
  /// Shares a block's atoms between taps and chunks of channels.
  template <class Visit>
  void for_each_run(const layer_outline& o, const std::vector<weight_box>& boxes,
                    const Visit& visit) {
    const ndhw<index_t> counts{ceil_div(o.source_channels, x_atom_channels()), taps(o)[1],
                               taps(o)[2], taps(o)[3]};
    const int most = variant().max_groups * atoms_per_fragment();
    const auto extend = [&](const auto& self, std::size_t axis, int capacity) -> void {
      if (axis == 4) {
        // Few atoms load as much as many, for fewer products.
        if (3 * atoms() <= most && atoms() < counts[0] * counts[1] * counts[2] * counts[3]) return;
        return visit_best_box(o, boxes, visit);
      }
      int& size = axis == 0 ? x_chunks : run[axis];
      for (int limit = capacity; limit > 0; limit = size - 1) {
        size = static_cast<int>(even_piece(counts[axis], limit));
        if (4 * round_up(counts[axis], size) <= 5 * counts[axis])
          self(self, axis + 1, capacity / size);
      }
    };
    extend(extend, 0, most);
  }

  template <class Visit>
  void visit_best_box(const layer_outline& o, const std::vector<weight_box>& boxes,
                      const Visit& visit) {
    std::optional<weight_tiling> best;
    for (const weight_box& each : boxes) {
      if (!lay_out(o, each)) continue;
      const index_t count = cover(extent(o), box);
      portions = even_piece(count, std::max<index_t>(o.multiprocessors / kinds(o), 1));
      cycles = estimate(o);
      if (!best || cycles < best->cycles) best = *this;
    }
    if (best) visit(*best);
  }

  bool lay_out(const layer_outline& o, const weight_box& given) {
    box = given.positions;
    // TF32's stacked columns are neighbouring octets.
    if (is_tf32() && stack != no_axis &&
        (stack != given.order[1] || box[given.order[0]] != 8 || o.strides[stack].per_tap != 1))
      return false;
    x.order = y.order = given.order;
    for (std::size_t i = 0; i < 4; ++i) {
      const index_t halo =
          i == stack && i != no_axis ? (stacked_taps - 1) * o.strides[i].per_tap : 0;
      if (halo > max_box_reach) return false;
      x.axes[i] = patch_axis(o.strides[i], run[i], box[i]);
      y.axes[i] = patch_axis(box[i], static_cast<int>(halo));
    }
    if (!x.fits_tma() || !y.fits_tma()) return false;
    const int bytes = y_offset() + y_bytes();
    stages = {0, weight_header_bytes, bytes,
              std::min((o.arena_bytes - weight_header_bytes - buffer_bytes()) / bytes, 8)};
    return stages.slots >= 2;
  }

  double estimate(const layer_outline& o) const {
    const index_t blocks = portions * kinds(o);
    const int columns = variant().columns;
    const auto boxes = static_cast<double>(ceil_div(cover(extent(o), box), portions));
    const int cells = x_patches() * x.cells() + y_chunks() * y.cells();
    const double traffic =
        330 + (loaded_bytes() + 17 * cells) * std::max(1 / 83.0, o.busy(blocks) / 54);
    const int products = steps() * element_bytes / 2;
    const double transposing = is_tf32() ? 400 + y_bytes() / 48.0 : 0;
    const double own_time = 260 + products * (product_cycles(columns) + (is_tf32() ? 80 : 0));
    const double each =
        overlapped(tensor_cycles(products * groups(), columns, loaded_bytes()) + transposing,
                   own_time + transposing, traffic) *
        (stages.slots < 3 ? 1.04 : 1);
    const double share = 4.0 * groups() * fragment_rows * columns *
                         (0.04 + (has_whole_sums(o) ? 0.02 : 0.09) * o.busy(blocks));
    return o.waves(blocks) * (2500 + loaded_bytes() / 82.0 + boxes * each + share);
  }
};

}  // namespace gradkern::detail::gpu::wgmma
