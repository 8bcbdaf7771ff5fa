"""Repeated measurements, and how they are shown."""

from statistics import median


class Figure(list):
    """One measurement a round."""

    @property
    def median(self):
        return median(self)

    def __str__(self):
        return f"{self.median:,.1f} ({min(self):,.1f}-{max(self):,.1f})"


def ratio(theirs, ours):
    """The median of each round's ratio, so that a slow moment of the machine hits both sides."""
    return round(median(a / b for a, b in zip(theirs, ours, strict=True)), 2)
