// Picks the engine for a problem.
#pragma once

#include "gradkern/cpu/conv/depthwise/channels.hpp"
#include "gradkern/cpu/conv/depthwise/width.hpp"
#include "gradkern/cpu/conv/direct_gather.hpp"
#include "gradkern/cpu/conv/direct_weight.hpp"
#include "gradkern/cpu/conv/dot_gather.hpp"
#include "gradkern/cpu/conv/planar_gather.hpp"
#include "gradkern/cpu/conv/planar_weight.hpp"
#include "gradkern/cpu/conv/winograd/gather.hpp"
#include "gradkern/cpu/conv/winograd/weight.hpp"

namespace gradkern::detail {

enum class engine_kind { direct, planar, winograd, depthwise_channels, depthwise_width, dot };

struct engine_choice {
  engine_kind kind = engine_kind::direct;
  spatial<index_t> tile{1, 1, 1};
};

inline bool winograd_admits(const window& win, direction way, const spatial<index_t>& targets,
                            const spatial<index_t>& tile) {
  const auto axes = cut_axes(win, way, targets, tile);
  return product(tile) > 1 && axes[0].valid() && axes[1].valid() && axes[2].valid();
}

template <class Arch, class T>
bool admits(const gather_problem<T>& p, const engine_choice& choice) {
  const bool dw = p.source_channels() == 1 && p.target_channels() == 1 && p.source.size() > 0;
  if (choice.kind == engine_kind::depthwise_width) return dw;
  if (choice.kind == engine_kind::depthwise_channels)
    return dw && p.source.strides[1] == 1 && p.target.strides[1] == 1;

  if (choice.kind == engine_kind::winograd)
    return p.source.size() > 0 && winograd_admits(p.win, p.way, p.target.extent(), choice.tile);
  return choice.kind == engine_kind::direct ||
         (p.source.size() > 0 && p.target_channels() <= planar_gather<T, Arch>::most_channels);
}

template <class Arch, class T>
bool admits(const weight_problem<T>& p, const engine_choice& choice) {
  const bool dw = p.x_channels() == 1 && p.y_channels() == 1 && p.x.size() > 0;
  if (choice.kind == engine_kind::depthwise_width) return dw;
  if (choice.kind == engine_kind::depthwise_channels)
    return dw && p.x.strides[1] == 1 && p.dy.strides[1] == 1;

  if (choice.kind == engine_kind::winograd)
    return p.x.size() > 0 && winograd_admits(p.win, direction::forward, p.dy.extent(), choice.tile);
  return choice.kind == engine_kind::direct ||
         p.y_channels() <= planar_weight<T, Arch>::most_channels;
}

template <class Arch, class T>
engine_choice choose(const gather_problem<T>& p) {
  const bool few = 2 * p.target_channels() <= simd<T, Arch>::lanes && p.source.size() > 0;
  return {few && p.target.size() > 0 ? engine_kind::planar : engine_kind::direct};
}

template <class Arch, class T>
engine_choice choose(const weight_problem<T>& p) {
  return {2 * p.y_channels() <= simd<T, Arch>::lanes ? engine_kind::planar : engine_kind::direct};
}

template <class Arch, class T, class Use>
void with_engine(const gather_problem<T>& p, const engine_choice& choice, int threads,
                 const Use& use) {
  switch (choice.kind) {
    case engine_kind::direct:
      return use(direct_gather<T, Arch>(p, threads));
    case engine_kind::planar:
      return use(planar_gather<T, Arch>(p, threads));
    case engine_kind::dot:
      return use(dot_gather<T, Arch>(p, threads));
    case engine_kind::depthwise_channels:
      return use(depthwise_channels_gather<T, Arch>(p, threads));
    case engine_kind::depthwise_width:
      return use(depthwise_width_gather<T, Arch>(p, threads));
    case engine_kind::winograd:
      return use(winograd_gather<T, Arch>(p, choice.tile, threads));
  }
}

template <class Arch, class T, class Use>
void with_engine(const weight_problem<T>& p, const engine_choice& choice, const Use& use) {
  switch (choice.kind) {
    case engine_kind::direct:
      return use(direct_weight<T, Arch>(p));
    case engine_kind::dot:
    case engine_kind::planar:
      return use(planar_weight<T, Arch>(p));
    case engine_kind::depthwise_channels:
      return use(depthwise_channels_weight<T, Arch>(p));
    case engine_kind::depthwise_width:
      return use(depthwise_width_weight<T, Arch>(p));
    case engine_kind::winograd:
      return use(winograd_weight<T, Arch>(p, choice.tile));
  }
}

}  // namespace gradkern::detail
