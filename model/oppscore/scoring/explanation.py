"""One deal in full: every group's impact, the values behind it, and how similar deals ended."""

from typing import Any

import numpy as np

from oppscore.features.builder import Deals, FeatureValues
from oppscore.features.encoder import Rows
from oppscore.scoring.score import GroupImpact, Similar
from oppscore.scoring.scorer import Scorer


def details(scorer: Scorer, deal: Deals, found: FeatureValues) -> dict[str, Any]:
    """The keys that an `Explanation` adds to an open deal's score."""
    model, columns = scorer.model, scorer.model.card.columns
    rows = model.encoder.encode(found, 1)
    *ablated, probability = model.probabilities(rows)[0].tolist()
    cells = zip(columns, (values.tolist()[0] for values in found), strict=True)
    known = [(column, value) for column, value in cells if value is not None and value == value]
    groups, phrases = [], {group: list[str]() for group in model.encoder.groups}
    for column, value in known:
        phrases[column.group].append(column.phrase(value))
    for place, (group, values) in enumerate(phrases.items()):
        similar = _similar(scorer, rows, place) if values else None
        impact = round(probability - ablated[place], 4) + 0.0
        groups.append(GroupImpact(group=group, impact=impact, values=values, similar=similar))
    filled = {column.source for column, _ in known if column.measure != "empty"}
    return {
        "groups": sorted(groups, key=lambda group: -group.impact),
        "empty": list(dict.fromkeys(c.source for c in columns if c.source not in filled)),
        "base_rate": round(float(model.sample.won.mean()), 3),
        "recommendations": scorer.adviser.recommend(deal, found, rows)[:3],
    }


def _similar(scorer: Scorer, deal: Rows, group: int) -> Similar:
    model = scorer.model
    near = scorer.neighbours.nearest(deal, np.flatnonzero(model.encoder.group_of == group))
    deals, wins = (int(np.count_nonzero(it)) for it in (near, near & model.sample.won))
    return Similar(deals=deals, win_rate=round(wins / deals, 3))
