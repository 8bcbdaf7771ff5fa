"""The seller's own probability, which some CRMs keep from 0 to 1 and others in percent."""

import numpy as np

from oppscore.crm.arrays import Floats


def in_percent(values: Floats) -> bool:
    """By the majority, so that one mistyped value changes the meaning of no other."""
    return bool(np.count_nonzero(values > 1) > np.count_nonzero((values > 0) & (values <= 1)))


def as_shares(values: Floats, percent: bool) -> Floats:
    """A value above 1 is in percent anywhere. One that is no probability either way is NaN."""
    shares = np.where(percent | (values > 1), values / 100, values)
    return np.where((shares >= 0) & (shares <= 1), shares, np.nan)
