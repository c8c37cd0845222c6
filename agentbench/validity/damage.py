"""How far a fault has moved a point's figures, which decides between a warning and an error."""

import numpy as np

from agentbench.core.findings import Level
from agentbench.results.columns import Floats
from agentbench.results.metrics import PERCENTS

# Half of the 10% within which a valid point's figures are promised to be true, since faults add up.
MOST_DAMAGE = 0.05
# A pause of the machine can spoil one or two requests, and among few those are the p90.
_FEWEST_SPOILT = 3


def level_of(damage: float) -> Level:
    return "error" if damage > MOST_DAMAGE else "warning"


def shift(measured: Floats, possible: Floats) -> float:
    """How far the compared percentiles would move, as a share, if each request's value were the other."""
    known = ~np.isnan(measured + possible)
    measured, possible = measured[known], possible[known]
    spoilt = np.count_nonzero(measured != possible)
    if spoilt < _FEWEST_SPOILT and 2 * spoilt <= len(measured):
        return 0.0
    ours, theirs = np.percentile(measured, PERCENTS), np.percentile(possible, PERCENTS)
    return float((abs(ours - theirs) / np.maximum(np.maximum(ours, theirs), 1e-9)).max())
