"""Cross-validates a pyRiemann pipeline with gradkern's patch and without it.

python examples/pyriemann_pipeline.py [FOLDER]

FOLDER has the EEG of docs/spd-examples.md. Without it, the trials are made up.
"""

import sys
import time
from pathlib import Path

import gradkern.pyriemann
import numpy as np
from numpy.typing import NDArray
from pyriemann.estimation import Covariances
from pyriemann.tangentspace import TangentSpace
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline

steps = [TangentSpace(), LogisticRegression(max_iter=1000)]
if len(sys.argv) > 1:  # its trials are covariances already
    x, y = (np.load(Path(sys.argv[1], f"ssvep_{name}.npy")) for name in ("covs", "labels"))
else:  # 24 channels mix sources whose power depends on the class
    random = np.random.default_rng(0)
    y = np.arange(400) % 4
    power = random.lognormal(0, 0.1, (4, 24, 1))[y] * random.lognormal(0, 0.3, (400, 24, 1))
    x = random.standard_normal((24, 24)) @ (power * random.standard_normal((400, 24, 250)))
    steps.insert(0, Covariances("oas"))


def cross_validate(name: str) -> NDArray[np.int64]:
    start = time.perf_counter()
    predictions = cross_val_predict(make_pipeline(*steps), x, y)
    print(f"{name}: {np.mean(predictions == y):.1%} right, in {time.perf_counter() - start:.2f} s")
    return np.asarray(predictions)


plain = cross_validate("plain")
with gradkern.pyriemann.patch():
    patched = cross_validate("patched")
print(f"{np.sum(plain != patched)} of {len(y)} predictions differ")
