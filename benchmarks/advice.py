"""Whether the top recommendation raises a simulated deal's true chance of being won."""

import time

import orjson

from oppscore.app.scoring import finished
from oppscore.crm.state import State
from oppscore.crm.values import day_of
from oppscore.features.builder import Deals
from oppscore.scoring.scorer import Scorer
from oppscore.scoring.settings import ScoringSettings
from oppscore.scoring.trend import NEW
from oppscore.simulation.crm import Simulation
from oppscore.simulation.truth import Truth
from oppscore.training.settings import TrainingSettings
from oppscore.training.train import train


def main():
    crm = Simulation(deals=5000, seed=7)
    past, state = State(crm.schema), State(crm.schema, keep_past=False)
    past.apply_all(crm.events())
    state.apply_all(crm.events())
    scorer = Scorer(train(past, TrainingSettings()), state, ScoringSettings(recommendations=1))
    rows = state.deals.find([deal.id for deal in crm.open_deals()])
    deals = Deals.of(state, rows[state.deals.holds(rows)], day_of(crm.now))
    ids = state.deals.ids_of(deals.rows)
    scorer.score(deals.take(slice(1)), ids[:1])
    start = time.process_time()
    drafts = scorer.score(deals, ids)
    milliseconds = 1000 * (time.process_time() - start) / len(ids)
    scores = map(orjson.loads, finished(drafts, crm.now, NEW))
    raised = [
        truth.what_if({advice["field"]: advice["value"]}) > truth.probability
        for score in scores
        for truth in [Truth(crm, score["opportunity_id"])]
        for advice in score["recommendations"]
    ]
    print(f"{len(raised)} of {len(ids)} open deals got one, at {milliseconds:.1f} ms a deal.")
    print(f"It raised the true probability of {sum(raised)} ({sum(raised) / len(raised):.1%}).")


if __name__ == "__main__":
    main()
