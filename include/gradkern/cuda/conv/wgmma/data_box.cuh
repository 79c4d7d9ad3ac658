// The box of targets that a block of the data pass computes at once, and how the rows of its
// fragments lie in a patch.
#pragma once

#include <cmath>
#include <limits>
#include <vector>

#include "gradkern/cuda/conv/wgmma/outline.cuh"

namespace gradkern::detail::gpu::wgmma {

/// A fragment's 64 rows are 8 evenly spaced octets of neighbouring cells. A row that falls on a
/// halo, or past the box, is computed and dropped.
enum class fragment_form {
  square,  ///< 8 x 8 positions of the two inner axes. It drops nothing, but needs multiples of 8
  column,  ///< an octet from each of 8 consecutive rows, which may run on into the next plane
  flat,    ///< 64 consecutive cells
};

struct data_box {
  /// The cell of the first row of a warpgroup's fragment.
  int first_cell(int group) const {
    if (form == fragment_form::flat) return group * fragment_rows;
    const auto& order = patch.order;
    ndhw<int> counts = positions;
    counts[order[0]] /= 8;
    if (form == fragment_form::column) {
      return group % counts[order[0]] * 8 + group / counts[order[0]] * 8 * octet_pitch();
    }
    counts[order[1]] /= 8;
    ndhw<int> at = coordinates_of(group, counts, order);
    at[order[0]] *= 8;
    at[order[1]] *= 8;
    return patch.cell_at(at);
  }
  int octet_pitch() const {
    return form == fragment_form::flat ? 8 : patch.axes[patch.order[0]].cells;
  }

  /// The cells that the products read: the patch's, and a few more for rows that are dropped.
  int cells_read() const {
    ndhw<int> halo{};
    for (std::size_t i = 0; i < 4; ++i) halo[i] = patch.axes[i].cells - positions[i];
    return first_cell(groups - 1) + 7 * octet_pitch() + 8 + patch.cell_at(halo);
  }

  fragment_form form = fragment_form::flat;
  int groups = 1;  // warpgroups, each with one fragment
  ndhw<int> positions{1, 1, 1, 1};
  patch_shape patch;
};

/// Finds, for each form, the box that covers the targets with the least work.
class box_search {
 public:
  /// A box is one position thick along `march`. `shares_patch` says whether one patch is to serve
  /// all phases.
  box_search(const layer_outline& o, int groups, std::size_t march, bool shares_patch)
      : o_(o), extent_(o.targets), taps_(o.taps), shares_patch_(shares_patch) {
    if (march != no_axis) extent_[march] = taps_[march] = 1;
    box_.groups = groups;
    const std::vector<axis_order> orders = axis_orders(extent_);
    for (const auto form : {fragment_form::square, fragment_form::column, fragment_form::flat}) {
      box_.form = form;
      least_ = std::numeric_limits<double>::infinity();
      for (const axis_order& order : orders) {
        box_.patch.order = order;
        order_price_ = order == orders.front() ? 1 : 1.03;  // its rows are scattered in memory
        search();
      }
      const auto is_same = [&](const data_box& other) {
        return other.positions == best_.positions;
      };
      if (std::isfinite(least_) && std::ranges::none_of(found_, is_same)) found_.push_back(best_);
    }
  }

  const std::vector<data_box>& found() const { return found_; }

 private:
  void search() {
    const int groups = box_.groups;
    if (box_.form == fragment_form::flat) return fill(0, groups * fragment_rows, 1);
    for (int across = 1; across <= groups; ++across) {
      if (groups % across != 0) continue;
      set(0, 8 * across);
      if (box_.form == fragment_form::column) {
        fill(1, 8 * groups / across, 1);
        continue;
      }
      for (int down = 1; down <= groups / across; ++down) {
        for (int planes = 1; planes <= groups / across / down; ++planes) {
          if (groups % (across * down * planes) != 0) continue;
          set(1, 8 * down);
          set(2, planes);
          set(3, groups / (across * down * planes));
          consider();
        }
      }
    }
  }

  /// Tries extents for the axes from the `i`th outwards, within `span` cells or rows, of which a
  /// step along the `i`th passes `pitch`.
  void fill(std::size_t i, int span, int pitch) {
    if (i == 4) return consider();
    const std::size_t axis = box_.patch.order[i];
    for (int limit = (span - 1) / pitch + 1; limit > 0;) {
      const auto size = static_cast<int>(even_piece(extent_[axis], limit));
      set(i, size);
      fill(i + 1, span - (size - 1) * pitch, std::min(pitch * box_.patch.axes[axis].cells, span));
      limit = i == 3 ? 0 : size * 2 / 3;
    }
  }

  void set(std::size_t i, int size) {
    const std::size_t axis = box_.patch.order[i];
    box_.positions[axis] = size;
    box_.patch.axes[axis] = shares_patch_ ? patch_axis(size, static_cast<int>(o_.halo[axis]))
                                          : patch_axis(o_.strides[axis], taps_[axis], size);
  }

  /// Loading a cell costs about as much as one tap of a row.
  void consider() {
    constexpr int max_cells = 1536;
    if (!box_.patch.fits_tma() || box_.patch.cells() > max_cells) return;
    for (std::size_t axis = 1; axis < 4; ++axis) {
      if (taps_[axis] < o_.taps[axis] && box_.positions[axis] > 1) return;
    }
    const auto rows =
        static_cast<double>(box_.groups * fragment_rows * (taps_[1] * taps_[2] * taps_[3] + 1));
    const double cost = static_cast<double>(cover(extent_, box_.positions)) * order_price_ *
                        (rows + box_.patch.patches() * (box_.patch.cells() + 16));
    if (cost >= least_) return;
    least_ = cost;
    best_ = box_;
  }

  const layer_outline& o_;
  ndhw<index_t> extent_, taps_;
  bool shares_patch_;
  data_box box_, best_;
  double least_ = 0, order_price_ = 1;
  std::vector<data_box> found_;
};

}  // namespace gradkern::detail::gpu::wgmma
