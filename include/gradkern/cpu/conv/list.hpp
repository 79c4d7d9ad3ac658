// The list of engines. To add one, give it a folder, a line here, and a name in `engine_kind`.
//
// An engine is a struct of static members, in its folder's engine.hpp:
//
//     kind                    its name
//     competes_in             its `engine_class`
//     admits(pass, choice)    whether it can run a pass at all
//     estimate(counts, ...)   the work that it would do
//     propose(counts, best)   offers each of its variants that suits the pass, with its estimate
//     make(problem, setup)    its `data_pass`, and its `weight_pass` if it admits one
#pragma once

#include "gradkern/cpu/conv/depthwise/engine.hpp"
#include "gradkern/cpu/conv/direct/engine.hpp"
#include "gradkern/cpu/conv/input_channel_lanes/engine.hpp"
#include "gradkern/cpu/conv/unfolded/engine.hpp"
#include "gradkern/cpu/conv/width_lanes/engine.hpp"
#include "gradkern/cpu/conv/winograd/engine.hpp"

namespace gradkern::detail {

/// Calls `visit(engine)` for each engine. Of two equal estimates, the earlier engine's wins.
template <class S, class Arch, class Visit>
void for_each_engine(const Visit& visit) {
  visit(direct_engine<S, Arch>{});
  visit(width_lanes_engine<S, Arch>{});
  visit(input_channel_lanes_engine<S, Arch>{});
  visit(unfolded_engine<S, Arch>{});
  visit(winograd_engine<S, Arch>{});
  visit(depthwise_width_engine<S, Arch>{});
  visit(depthwise_channels_engine<S, Arch>{});
}

}  // namespace gradkern::detail
