"""Whether the top recommendation raises a simulated deal's true chance of being won."""

import time

from oppscore.crm.schema import DEAL
from oppscore.crm.store import Store
from oppscore.crm.values import day_of
from oppscore.scoring.scorer import Scorer
from oppscore.scoring.settings import ScoringSettings
from oppscore.simulation.crm import Simulation
from oppscore.simulation.truth import Truth
from oppscore.training.settings import TrainingSettings
from oppscore.training.train import train


def main():
    crm = Simulation(deals=5000, seed=7)
    store = Store(crm.schema)
    store.apply_all(crm.events())
    model = train(crm.schema, crm.events(), TrainingSettings())
    scorer = Scorer(model, store, ScoringSettings(recommendations=1))
    ids = [deal.id for deal in crm.open_deals() if store.get(DEAL, deal.id)]
    deals = [store.get(DEAL, id) for id in ids]
    scorer.score(ids[:1], deals[:1], day_of(crm.now))
    start = time.process_time()
    scores = scorer.score(ids, deals, day_of(crm.now))
    milliseconds = 1000 * (time.process_time() - start) / len(ids)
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
