"""What wins a simulated deal, in log odds.

A deal's outcome is drawn when it opens, from its account, lead, products and owner. All that
happens to it afterwards is drawn given that outcome, independently, so Bayes' rule gives the
exact chance of winning at any moment: add each observation's log likelihood ratio.
"""

from bisect import bisect
from collections.abc import Mapping
from itertools import accumulate
from math import exp, log
from random import Random
from typing import Any

BASE = -0.35


def sigmoid(log_odds: float) -> float:
    return 1 / (1 + exp(-log_odds))


class Trait:
    """A field's values, each with how common it is and what it adds to the log odds."""

    def __init__(self, levels: Mapping[Any, tuple[float, float]], *, shifts: bool = False) -> None:
        total = sum(share for share, _ in levels.values())
        self.shares = {value: share / total for value, (share, _) in levels.items()}
        self._effects = {value: effect for value, (_, effect) in levels.items()}
        self._values = list(levels)
        self._bounds = list(accumulate(self.shares.values()))[:-1]
        self._shifts = shifts

    def draw(self, rng: Random) -> Any:
        return self._values[bisect(self._bounds, rng.random())]

    def effect(self, value: Any, shifted: bool) -> float:
        """After the market shifts, a trait that `shifts` works the other way round."""
        return -self._effects[value] if shifted and self._shifts else self._effects[value]

    def among(self, won: bool, shifted: bool) -> "Trait":
        """The same values, as common as they are among won or among lost deals."""
        tilt = 0.5 if won else -0.5
        return Trait(
            {
                value: (share * exp(tilt * self.effect(value, shifted)), 0)
                for value, share in self.shares.items()
            }
        )


class Signal:
    """A field that the seller fills in as the deal goes, and that hints at its outcome."""

    def __init__(self, trait: Trait, *, renewed: bool = False) -> None:
        self.renewed = renewed
        both = (False, True)
        self.among = {(won, shift): trait.among(won, shift) for won in both for shift in both}

    def evidence(self, value: Any, shifted: bool) -> float:
        if value is None:
            return 0
        won, lost = self.among[True, shifted].shares, self.among[False, shifted].shares
        if isinstance(value, int | float):
            value = min(won, key=lambda level: abs(level - value))
        return log(won[value] / lost[value])


INDUSTRY = Trait(
    {
        "Software": (5, 0.45),
        "Finance": (4, 0.25),
        "Healthcare": (3, 0),
        "Manufacturing": (4, -0.1),
        "Retail": (3, -0.35),
        "Government": (2, -0.6),
        None: (1, 0),
    },
    shifts=True,
)
HEALTH = Trait({"Strong": (3, 0.35), "Stable": (5, 0), "Weak": (2, -0.5)})
SOURCE = Trait(
    {
        "Referral": (2, 0.75),
        "Partner": (2, 0.35),
        "Web": (4, 0),
        "Event": (2, -0.2),
        "Cold call": (3, -0.6),
    },
    shifts=True,
)
RATING = Trait({"Hot": (3, 0.3), "Warm": (4, 0), "Cold": (2, -0.35), None: (1, 0)})
OWNER = Trait({f"Rep {n:02}": (1, (n * 5 % 12 - 5.5) / 22) for n in range(1, 13)})
FAMILY = {"Platform": 0.0, "Analytics": 0.3, "Security": -0.3, "Services": 0.1}


def size_effect(employees: float) -> float:
    """The mid-market buys most readily: no straight line fits this."""
    return 0.2 if 100 <= employees < 2000 else -0.2


def amount_effect(amount: float) -> float:
    return -0.18 * log(amount / 25_000)


_OPENINGS = ("Call:", "Email from the buyer:", "After the meeting:", "Weekly review:")
_REMARKS = {
    "budget approved": (2, 0.8),
    "champion is keen": (2, 0.55),
    "legal has the contract": (1, 0.7),
    "sent the brochure": (3, 0),
    "asked about the roadmap": (3, 0),
    "worried about cost": (2, -0.45),
    "project postponed": (1, -0.9),
    "sponsor has gone quiet": (2, -0.7),
}

SIGNALS = {
    # A fair discount helps; a desperate one does not.
    "Discount": Signal(
        Trait(
            {0.0: (4, -0.2), 5.0: (3, 0.1), 10.0: (3, 0.5), 20.0: (2, 0), 30.0: (1, -0.7)},
            shifts=True,
        )
    ),
    "DecisionMaker": Signal(
        Trait({"Engaged": (3, 0.45), "Identified": (4, 0), "Not found": (3, -0.45)})
    ),
    "DemoDone": Signal(Trait({"Yes": (1, 0.3), "No": (1, -0.3)})),
    "Competitor": Signal(
        Trait({"No rival": (4, 0.4), "Start-up": (3, 0), "Incumbent": (3, -0.55)}, shifts=True)
    ),
    "NextStep": Signal(
        Trait({"Meeting booked": (3, 0.35), "Send quote": (3, 0.05), "Wait": (3, -0.4)}),
        renewed=True,
    ),
    # Zero meetings is bad news, while an empty field is no news.
    "Meetings": Signal(
        Trait({0.0: (2, -0.9), 1.0: (3, 0.05), 2.0: (3, 0.2), 3.0: (2, 0.3), 5.0: (1, 0.35)}),
        renewed=True,
    ),
    "Notes": Signal(
        Trait(
            {f"{start} {text}": odds for start in _OPENINGS for text, odds in _REMARKS.items()},
            shifts=True,
        ),
        renewed=True,
    ),
}

# Each open stage, its usual length in days, and the probability that sellers give it.
STAGES = {"Qualify": (12, 10), "Discover": (15, 25), "Propose": (14, 50), "Negotiate": (11, 75)}
# A deal that will be lost moves on like any other with this chance. Otherwise it lingers.
MOVES_ON = 0.85
LINGERS = 2.0
# These two are indexed by whether the deal will be won.
PUSHES_A_DAY = (1 / 50, 1 / 70)
GROWS = (0.42, 0.58)


def stay(rng: Random, mean: float) -> float:
    """Days in a stage: a gamma variate of shape 2."""
    return -log((1 - rng.random()) * (1 - rng.random())) * mean / 2


def stage_evidence(stage: str, days: float) -> float:
    """What it says that a deal reached `stage` and is still in it after `days`."""
    passed, usual = list(STAGES).index(stage), STAGES[stage][0]
    moves_on = MOVES_ON if passed < len(STAGES) - 1 else 0
    lingering = exp(_log_still_there(days, usual * LINGERS) - _log_still_there(days, usual))
    return -passed * log(MOVES_ON) - log(moves_on + (1 - moves_on) * lingering)


def _log_still_there(days: float, mean: float) -> float:
    return log(1 + 2 * days / mean) - 2 * days / mean


def push_evidence(pushes: int, age: float) -> float:
    lost, won = PUSHES_A_DAY
    return pushes * log(won / lost) - age * (won - lost)


def revision_evidence(grew: bool) -> float:
    lost, won = GROWS
    return log(won / lost if grew else (1 - won) / (1 - lost))


def open_evidence() -> float:
    """What it says that a deal is open on a given day, when nothing more is known of its pace."""
    won = sum(days for days, _ in STAGES.values())
    lost = 0.0
    for passed, (days, _) in enumerate(STAGES.values()):
        moves_on = MOVES_ON if passed < len(STAGES) - 1 else 0
        lost += MOVES_ON**passed * days * (moves_on + (1 - moves_on) * LINGERS)
    return log(won / lost)
