"""One deal in full: every group's impact, the values behind it, and how similar deals ended."""

from typing import Any

from oppscore.crm.records import Record
from oppscore.features.phrases import phrase
from oppscore.scoring.score import GroupImpact, Similar
from oppscore.scoring.scorer import Scorer


def details(scorer: Scorer, id: str, deal: Record, today: int) -> dict[str, Any]:
    """The keys that an `Explanation` adds to an open deal's score."""
    model, columns = scorer.model, scorer.model.card.columns
    facts = scorer.batch([id], [deal], today).facts(columns)
    rows = model.encoder.encode(facts, 1)
    *ablated, probability = model.probabilities(rows)[0].tolist()
    known = [(c, value) for c, (value,) in zip(columns, facts, strict=True) if value is not None]
    groups = []
    for place, group in enumerate(model.encoder.groups):
        values = [phrase(column, value) for column, value in known if column.group == group]
        own = [index for index, column in enumerate(columns) if column.group == group]
        won = model.sample.won[scorer.neighbours.nearest(rows, own)]
        similar = Similar(deals=len(won), win_rate=round(float(won.mean()), 3)) if values else None
        impact = round(probability - ablated[place], 4) + 0.0
        groups.append(GroupImpact(group=group, impact=impact, values=values, similar=similar))
    filled = {column.source for column, _ in known if column.measure != "empty"}
    return {
        "groups": sorted(groups, key=lambda group: -group.impact),
        "empty": list(dict.fromkeys(c.source for c in columns if c.source not in filled)),
        "base_rate": round(float(model.sample.won.mean()), 3),
        "recommendations": scorer.recommend(id, deal, today)[:3],
    }
