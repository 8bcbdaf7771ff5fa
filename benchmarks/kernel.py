"""Score and ranked drivers from encoded rows: the kernel against stacked prediction."""

import time
from importlib.util import find_spec

import numpy as np

from benchmarks import workload
from benchmarks.figures import Figure
from benchmarks.peers.stacked import Layout, Stacked


def measure(folder, model, rounds=7, batch=1000):
    """CPU microseconds a deal, for each contender, in a batch and one deal at a time."""
    crm = workload.Workload(batch * rounds, batch, seed=2)
    values = workload.feature_values(
        model.card.crm, model.card.columns, crm.load() + crm.edits(crm.deals)
    )
    rows = model.encoder.encode(values, crm.deals)
    layout = Layout(folder)
    dense, places = np.tile(layout.defaults, (rows.size, 1)), layout.place[rows.features]
    dense[rows.owners, places] = rows.values
    dense[rows.owners, places + (layout.defaults[places] != 0)] = rows.values

    def ours(deals):
        some = rows.take(deals)
        return lambda: model.rank(some, 3)

    def stacked(peer):
        return lambda deals: lambda some=dense[deals]: peer.judge(some)

    peers = {
        name: Stacked(folder, name)
        for name in ["xgboost"] + ["onedal"] * bool(find_spec("daal4py"))
    }
    expected = model.probabilities(rows.take(np.arange(batch)))
    for peer in peers.values():
        probabilities, impacts, _ = peer.judge(dense[:batch])
        np.testing.assert_allclose(probabilities, expected[:, -1], atol=1e-5)
        np.testing.assert_allclose(impacts, expected[:, -1:] - expected[:, :-1], atol=1e-5)

    contenders = {"oppscore": ours} | {name: stacked(peer) for name, peer in peers.items()}
    batches, singles = ({name: Figure() for name in contenders} for _ in range(2))
    for deals in np.arange(rows.size).reshape(rounds, batch):
        for name, prepare in contenders.items():
            batches[name].append(_cpu([prepare(deals)]) / batch)
            singles[name].append(_cpu([prepare(deal) for deal in deals[:300, None]]) / 300)
    return batches, singles


def _cpu(calls):
    calls[0]()
    start = time.process_time()
    for call in calls:
        call()
    return 1e6 * (time.process_time() - start)
