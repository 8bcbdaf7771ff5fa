"""Whether a new model may replace the one in service, judged on deals that neither has seen."""

from typing import NamedTuple

import numpy as np

from oppscore.training.metrics import Outcomes
from oppscore.training.table import Floats

SURE = 1.645  # Standard errors for 95% confidence on one side.


class Comparison(NamedTuple):
    passed: bool
    reason: str
    evidence: dict[str, float]


def compare(rows: Outcomes, old: Floats, new: Floats, tolerance: float) -> Comparison:
    """Each row is a deal on a day when it was open, with its probability from both models."""
    if not rows.fewest:
        reason = f"The {rows.deals:,} recent deals that can be judged all ended alike."
        return Comparison(False, reason, {"deals": rows.deals})
    constant = np.full(len(new), rows.rate)
    new_loss, old_loss, constant_loss = map(rows.log_loss, (new, old, constant))
    gain, error = rows.gain(new, over=old)
    signal, doubt = rows.gain(new, over=constant)
    # After a real change, the old model can be worse than a guess. That is no reason to serve one.
    if signal - SURE * doubt <= 0:
        fault = f"it does not clearly beat giving every deal one score ({constant_loss:.3f})"
    elif gain < 0:
        fault = "it is worse"
    elif gain - SURE * error < -tolerance:
        fault = "so few deals cannot show that it is no worse"
    else:
        fault = ""
    reason = (
        f"Log loss {new_loss:.3f} against {old_loss:.3f} in service, "
        f"on {rows.deals:,} recent deals that neither trained on: {fault or 'it is no worse'}."
    )
    evidence = {
        "deals": rows.deals,
        "log_loss": new_loss,
        "log_loss_in_service": old_loss,
        "log_loss_of_constant": constant_loss,
        "standard_error": error,
    }
    return Comparison(not fault, reason, evidence)
