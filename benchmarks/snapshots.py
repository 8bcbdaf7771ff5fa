"""What snapshots cost: `python -m benchmarks.snapshots [DEALS]`, for deals opened in two years."""

import sys
import time
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

from oppscore.crm.snapshots import Snapshots
from oppscore.crm.state import State
from oppscore.jobs.settings import SnapshotSettings
from oppscore.jobs.snapshot import save
from oppscore.simulation.crm import Simulation


def main(deals: int = 20_000) -> None:
    crm = Simulation(deals=deals)
    state, later = State(crm.schema, keep_past=False), crm.now + timedelta(weeks=1)
    with TemporaryDirectory() as folder:
        snapshots = Snapshots(Path(folder))
        for after, until in [(None, crm.now), (crm.now, later)]:
            state.apply_all(crm.events(after, until))
            started = time.process_time()
            save(snapshots, state, until, SnapshotSettings())
            writing = time.process_time() - started
        states = snapshots.states(crm.schema)
        next(states)
        started = time.process_time()
        next(states)
        reading = time.process_time() - started
        dated = snapshots.path(later).stat().st_size / 1e6
        outcomes = (snapshots.folder / "outcomes.parquet").stat().st_size / 1e6
    print(
        f"{deals:,} deals, {sum(map(len, state.tables.values())):,} records: "
        f"a snapshot {dated:.1f} MB, outcomes {outcomes:.1f} MB; "
        f"{writing:.2f} CPU s to write, {reading:.2f} to read one more"
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
