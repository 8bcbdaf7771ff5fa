"""What the scorer last said about a deal. It is stored with the record, so both commit together."""

import numpy as np

# A week of days, the last score before that week, and one for a clock that was set back.
TREND_SCORES = 9

# What was last published.
NOTHING, SCORE, TOMBSTONE = range(3)

# Probabilities are in ten-thousandths, and 0 is none.
NOTE = np.dtype(
    [
        ("published", "u1"),
        ("digest", "<u4"),  # Of the score's JSON, less the keys that are no news.
        ("day", "<i4"),
        ("model", "S16"),
        ("probability", "<i2"),
        ("written", "u1"),  # The score last written back, plus one.
        # For the trend: the first probability and each day's last, back to a week ago.
        ("scores", "u1"),
        ("score_days", "<i4", TREND_SCORES),
        ("score_probabilities", "<i2", TREND_SCORES),
    ]
)
UNITS = 10_000
