// The tables that tell a data kernel which patches to load for a box, and where each tap finds its
// matrix in them. Taps are numbered in the order in which the kernel multiplies them.
#pragma once

#include <cstdint>
#include <vector>

#include "gradkern/cuda/conv/wgmma/data_tiling.cuh"
#include "gradkern/ops/conv/phase.hpp"

namespace gradkern::detail::gpu::wgmma {

struct load_entry {
  int source[3];  // the d, h and w of the patch's first cell, for the box at the origin
  int taps;
};

struct phase_entry {
  int first_load, loads, first_tap, taps;
};

struct data_program {
  phase_entry phases[max_phases];
  load_entry loads[max_loads];
  std::uint16_t tap_starts[max_taps];  // from the start of the patch, in packets
};

/// What the packing of the weights must know of a tap.
struct alignas(8) tap_entry {
  std::uint8_t index[3];  // in the kernel. When marching, that of the first stacked columns
  std::uint8_t first_of_phase, taps_of_phase;
};

class program_builder {
 public:
  program_builder(const std::vector<spatial<phase>>& phases, const data_tiling& tiling)
      : tiling_(tiling) {
    for (std::size_t i = 0; i < 3; ++i) {
      lowest_[i] =
          std::ranges::min(phases, {}, [&](const auto& p) { return p[i].source; })[i].source;
    }
    for (std::size_t i = 0; i < phases.size(); ++i) program.phases[i] = add_phase(phases[i]);
  }

  data_program program{};
  std::vector<tap_entry> taps;

 private:
  phase_entry add_phase(spatial<phase> axes) {
    // The columns that finish first belong to the earliest target, which a plane's last tap feeds.
    if (tiling_.march != no_axis) {
      progression& stacked = axes[tiling_.march - 1].taps;
      stacked = {stacked[stacked_taps - 1], 0, 1};
    }
    phase_entry entry{loads_, 0, static_cast<int>(taps.size()),
                      static_cast<int>(product(tap_counts(axes)))};
    spatial<index_t> patches{};
    for (std::size_t i = 0; i < 3; ++i) {
      patches[i] = std::min<index_t>(patch().axes[i + 1].patches, axes[i].taps.count);
    }
    for_each_index(patches, [&](index_t d, index_t h, index_t w) {
      add_load(axes, {d, h, w}, entry);
    });
    entry.loads = static_cast<int>(product(patches));
    return entry;
  }

  void add_load(const spatial<phase>& axes, const spatial<index_t>& number,
                const phase_entry& owner) {
    load_entry& load = program.loads[loads_++];
    spatial<phase> own;
    for (std::size_t i = 0; i < 3; ++i) {
      own[i] = axes[i].with_taps({number[i], axes[i].taps.count}, patch().axes[i + 1].patches);
      load.source[i] =
          static_cast<int>(tiling_.phases == phase_plan::one_patch ? lowest_[i] : own[i].source);
    }
    load.taps = static_cast<int>(product(tap_counts(own)));
    for_each_index(tap_counts(own), [&](index_t d, index_t h, index_t w) {
      const spatial<index_t> tap{d, h, w};
      tap_entry entry{{}, narrowed(owner.first_tap), narrowed(owner.taps)};
      ndhw<int> cell{};
      for (std::size_t i = 0; i < 3; ++i) {
        entry.index[i] = narrowed(own[i].taps[tap[i]]);
        cell[i + 1] = static_cast<int>((own[i].source_at(0, tap[i]) - load.source[i]) /
                                       own[i].source_per_target);
      }
      program.tap_starts[taps.size()] =
          static_cast<std::uint16_t>(patch().cell_at(cell) * tiling_.cell_bytes / 16);
      taps.push_back(entry);
    });
  }

  const patch_shape& patch() const { return tiling_.box.patch; }
  static std::uint8_t narrowed(index_t count) { return static_cast<std::uint8_t>(count); }

  const data_tiling& tiling_;
  spatial<index_t> lowest_{};  // the first source of any phase
  int loads_ = 0;
};

}  // namespace gradkern::detail::gpu::wgmma
