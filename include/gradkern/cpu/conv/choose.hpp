// Picks the engine for a problem.
#pragma once

#include "gradkern/cpu/conv/direct_gather.hpp"
#include "gradkern/cpu/conv/direct_weight.hpp"
#include "gradkern/cpu/conv/planar_gather.hpp"
#include "gradkern/cpu/conv/planar_weight.hpp"

namespace gradkern::detail {

enum class engine_kind { direct, planar };

struct engine_choice {
  engine_kind kind = engine_kind::direct;
};

template <class Arch, class T>
bool admits(const gather_problem<T>& p, const engine_choice& choice) {
  return choice.kind == engine_kind::direct ||
         (p.source.size() > 0 && p.target_channels() <= planar_gather<T, Arch>::most_channels);
}

template <class Arch, class T>
bool admits(const weight_problem<T>& p, const engine_choice& choice) {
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
  }
}

template <class Arch, class T, class Use>
void with_engine(const weight_problem<T>& p, const engine_choice& choice, const Use& use) {
  switch (choice.kind) {
    case engine_kind::direct:
      return use(direct_weight<T, Arch>(p));
    case engine_kind::planar:
      return use(planar_weight<T, Arch>(p));
  }
}

}  // namespace gradkern::detail
