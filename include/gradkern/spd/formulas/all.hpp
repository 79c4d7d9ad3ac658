// The definitions of the formulas that involve no metric.
//
// A formula is a struct with a static `apply(evaluator, item)`, which computes one entry of a batch
// from its prepared inputs. Its comment lists `item.in`, an arrow, and `item.out`, in order. An
// input is listed as it is prepared (`mean^-½`), and a gradient formula gives the gradient of that,
// which `pull_back` then carries to the caller's matrix.
#pragma once

#include "gradkern/spd/formulas/eigh.hpp"
#include "gradkern/spd/formulas/generalized.hpp"
#include "gradkern/spd/formulas/layers.hpp"
#include "gradkern/spd/formulas/shrink.hpp"
#include "gradkern/spd/formulas/spectral.hpp"
#include "gradkern/spd/formulas/stiefel.hpp"
#include "gradkern/spd/formulas/subspace.hpp"
