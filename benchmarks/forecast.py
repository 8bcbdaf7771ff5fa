"""Back-tests of the 30-day forecast: on simulated CRMs, and on a folder of exports if one is named.

python -m benchmarks.forecast [--crms 10] [--trials 6] [--data FOLDER [--amount FIELD]]
"""

import argparse
from pathlib import Path

from oppscore.crm.schema import Schema
from oppscore.crm.state import State
from oppscore.discovery.outcome import Asked
from oppscore.discovery.survey import discover
from oppscore.exports.tables import load_exports
from oppscore.forecast.backtest import Summary, Trial
from oppscore.forecast.forecast import forecast
from oppscore.simulation.crm import Simulation
from oppscore.training.settings import TrainingSettings


def simulated(crms: int, deals: int, trials: int) -> list[Trial]:
    found = []
    for seed in range(100, 100 + crms):
        crm = Simulation(deals, seed, days=540)
        state = State(crm.schema)
        state.apply_all(crm.events())
        result = forecast(state, TrainingSettings(), trials=trials)
        found += result.backtest.trials
    return found


def exported(folder: Path, amount: str | None, trials: int) -> list[Trial]:
    """With the config that `oppscore init` would write."""
    schema: Schema = discover([folder], Path(), Asked()).schema
    if amount:
        roles = schema.roles.model_copy(update={"amount": amount})
        schema = schema.model_copy(update={"roles": roles})
    result = forecast(load_exports(schema), TrainingSettings(), trials=trials)
    return result.backtest.trials


def report(name: str, trials: list[Trial]) -> None:
    for measure in ("wins", "amount"):
        if it := Summary.of([result for trial in trials if (result := getattr(trial, measure))]):
            due = "" if it.weighted_due_error is None else f"{it.weighted_due_error:.1%}"
            covered = f"{it.covered} of {it.trials} ({it.covered / it.trials:.0%})"
            errors = f"{it.error:.1%} | {it.weighted_error:.1%} | {due}"
            print(f"| {name}, {measure} | {covered} | {errors} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--crms", type=int, default=10, help="simulated CRMs")
    parser.add_argument("--deals", type=int, default=2500, help="in each, over 18 months")
    parser.add_argument("--trials", type=int, default=6, help="back-tests of each CRM")
    parser.add_argument("--data", type=Path, help="a folder of exports")
    parser.add_argument("--amount", help="its field for a won amount, if init finds none")
    options = parser.parse_args()
    print("| Data | Interval held | Error | Weighted pipeline | The same, deals due |")
    print("|---|---|---|---|---|")
    report("simulated", simulated(options.crms, options.deals, options.trials))
    if options.data:
        report(options.data.name, exported(options.data, options.amount, options.trials))


if __name__ == "__main__":
    main()
