"""Fits each engine's prices to timings.

The unknowns are logarithms, so prices stay positive and errors are relative. An engine's price is
a price that all engines share times a factor of its own. The loss adds up:

- each estimate's error against its time, after its machine's scale;
- the same beside the mean error of its case, since a choice sees only differences;
- the regret of a choice that is blurred a little, so that it has a gradient;
- a pull of each factor towards 1, and of each shared price towards the usual one. It settles the
  prices of work that no timing shows much of.

Slow cases are few, and take most of a network's time, so each counts as its time's fourth root.
"""

import numpy as np

from tune.library import ENGINES, USUAL_PRICES, Array, Case

NOMINAL_CLOCK = 3e9  # cycles a second, on the mean machine
ERROR_WEIGHT = 0.3
REGRET_WEIGHT = 1.0
BLUR = 0.1  # in the logarithm of cycles
FACTOR_PULL = 0.1
SHARED_PULL = 0.05
STEPS = 400


def error_slope(error: Array) -> Array:
    """Of a loss that is quadratic up to about 20% and then linear, as timings have outliers."""
    return error / np.sqrt(error**2 + 0.2**2)


class Loss:
    """Its arrays have an entry for each timed proposal."""

    def __init__(self, machines: list[list[Case]]) -> None:
        cases = [(number, case) for number, own in enumerate(machines) for case in own]
        sizes = [len(case.proposals) for _, case in cases]
        proposals = [p for _, case in cases for p in case.proposals]
        self.case = np.repeat(np.arange(len(cases)), sizes)
        self.machine = np.repeat([number for number, _ in cases], sizes)
        self.work = np.array([p.work for p in proposals])
        self.handicap = np.log([p.handicap for p in proposals])
        self.measured = np.log([p.seconds * NOMINAL_CLOCK for p in proposals])
        fastest = np.minimum.reduceat(self.measured, np.cumsum([0, *sizes[:-1]]))[self.case]
        self.regret = self.measured + self.handicap - fastest
        self.importance = np.exp(0.25 * (fastest - fastest.mean()))
        is_weight = np.repeat([case.is_weight_gradient() for _, case in cases], sizes)
        self.price_set = 2 * np.array([p.engine for p in proposals]) + is_weight
        self.in_set = np.eye(2 * len(ENGINES))[self.price_set].T

    def case_mean(self, values: Array, weights: Array) -> Array:
        means = np.bincount(self.case, values * weights) / np.bincount(self.case, weights)
        return np.asarray(means[self.case], np.float64)

    def gradient(self, prices: Array) -> Array:
        """For the logarithms of `prices`, which is [set of prices, kind of work]."""
        terms = self.work * prices[self.price_set]
        cycles = terms.sum(axis=1)
        estimate = np.log(cycles)
        error = estimate - self.measured
        scales = np.bincount(self.machine, error) / np.bincount(self.machine)
        error -= (scales - scales.mean())[self.machine]

        evenly = np.ones_like(error)
        relative = error_slope(error - self.case_mean(error, evenly))
        slope = ERROR_WEIGHT * (error_slope(error) + relative - self.case_mean(relative, evenly))
        odds = np.exp((self.case_mean(estimate, evenly) - estimate - self.handicap) / BLUR)
        chance = odds / np.bincount(self.case, odds)[self.case]
        slope -= REGRET_WEIGHT * chance * (self.regret - self.case_mean(self.regret, odds)) / BLUR
        return np.asarray(self.in_set @ (terms * (self.importance * slope / cycles)[:, None]))


def fit(machines: list[list[Case]]) -> Array:
    """The prices, as [engine, data or weight pass, kind of work], by Kingma and Ba's Adam."""
    loss = Loss(machines)
    usual = np.array(list(USUAL_PRICES.values()))
    logs = np.zeros((1 + 2 * len(ENGINES), len(usual)))  # the shared factors, then each set's own
    pull = np.array([SHARED_PULL] + [FACTOR_PULL] * 2 * len(ENGINES))[:, None]
    mean, square = np.zeros_like(logs), np.zeros_like(logs)
    for step in range(1, STEPS + 1):
        own = loss.gradient(usual * np.exp(logs[0] + logs[1:]))
        gradient = np.vstack([own.sum(axis=0), own]) + pull * logs
        mean += 0.1 * (gradient - mean)
        square += 0.05 * (gradient**2 - square)
        logs -= 0.06 * (1 - step / STEPS) * mean / (np.sqrt(square) + 1e-9)
    is_met = loss.in_set @ loss.work > 0
    prices = np.where(is_met, usual * np.exp(logs[0] + logs[1:]), usual)
    return prices.reshape(len(ENGINES), 2, -1)
