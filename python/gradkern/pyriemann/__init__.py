"""Runs the geometry of pyRiemann's own estimators on gradkern.

with gradkern.pyriemann.patch():
    MDM().fit(x, y)
"""

from gradkern.pyriemann._patch import Patch, patch, unpatch
from gradkern.pyriemann._tested import TESTED_VERSIONS

__all__ = ["TESTED_VERSIONS", "Patch", "patch", "unpatch"]
