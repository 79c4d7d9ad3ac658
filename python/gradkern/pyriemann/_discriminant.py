"""The linear discriminant inside `FGDA`, and so inside `FgMDM`.

Beside a fast geometry it takes most of their time: scikit-learn solves for it by an SVD of the
tangent vectors' covariance, of n (n + 1) / 2 rows. With shrinkage that matrix is a positive
diagonal D plus Fᵀ F, where F has a row for each trial, and a far cheaper solve gives the same
solution. Discriminants outside `FGDA` are not affected.

It all runs on NumPy's BLAS. SciPy may bring another, whose idle threads would hold up NumPy's.
"""
# ruff: noqa: N803

import sys
from types import FrameType
from typing import Any

import numpy as np

from gradkern.pyriemann._arrays import Floats, floats
from gradkern.pyriemann._detour import Detour

#: Up to here no singular value is near the level at which least squares would drop it.
MOST_CONDITION = 1e10
#: A feature that varies less than this, relative to its mean, may count as constant.
LEAST_VARIATION = 1e-8


def is_called_by_fgda() -> bool:
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code.co_name != "_fit_lda":
        frame = frame.f_back
    return frame is not None and frame.f_globals.get("__name__") == "pyriemann.tangentspace"


def ledoit_wolf_amount(z: Floats) -> float:
    """For standardised samples as rows. Either of their Gram matrices has the norm it needs."""
    count, features = z.shape
    gram = z @ z.T if count < features else z.T @ z
    norm = np.square(gram).sum() / count**2
    spread = np.square(np.square(z).sum(axis=1)).mean() - norm
    return float(max(spread, 0) / max(count * (norm - features), spread, np.finfo(float).tiny))


def solve_low_rank(diagonal: Floats, factor: Floats, rows: Floats) -> Floats:
    """rows (D + Fᵀ F)⁻¹, by Woodbury's identity."""
    scaled = factor / diagonal
    core = np.eye(len(factor)) + scaled @ factor.T
    return rows / diagonal - np.linalg.solve(core, scaled @ rows.T).T @ scaled


def solve_lstsq(
    _: Detour, lda: Any, /, X: Any, y: Any, shrinkage: Any, covariance_estimator: Any
) -> Any:
    if shrinkage != "auto" or covariance_estimator is not None or not is_called_by_fgda():
        return None
    classes = [floats(X, 2)[y == label] for label in np.unique(y)]
    means = np.stack([samples.mean(axis=0) for samples in classes])
    diagonal, factors = np.zeros(X.shape[1]), []
    for samples, mean, prior in zip(classes, means, lda.priors_, strict=True):
        centred = samples - mean
        variance = np.square(centred).mean(axis=0)
        if not (variance > np.square(LEAST_VARIATION * mean)).all():
            return None
        amount = ledoit_wolf_amount(centred / np.sqrt(variance))
        diagonal += prior * amount * variance
        factors.append(np.sqrt(prior * (1 - amount) / len(samples)) * centred)
    factor = np.concatenate(factors)
    within = factor.T @ factor
    within[np.diag_indices_from(within)] += diagonal
    if not within.trace() < MOST_CONDITION * diagonal.min():
        return None

    lda.means_, lda.covariance_ = means, within
    if len(factor) < len(within):
        lda.coef_ = solve_low_rank(diagonal, factor, means)
    else:
        lda.coef_ = np.linalg.solve(within, means.T).T
    lda.intercept_ = np.log(lda.priors_) - 0.5 * (means * lda.coef_).sum(axis=1)
    return lda
