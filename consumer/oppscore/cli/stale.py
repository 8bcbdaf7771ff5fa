"""`oppscore stale`: the records whose source lost a change."""

import json
from datetime import UTC, datetime
from typing import Annotated

import typer

from oppscore.cli.options import DEFAULT_CONFIG, BootstrapServers, ConfigPath, say


def stale(
    all_tables: Annotated[
        bool, typer.Option("--all", help="Accounts and other related records too.")
    ] = False,
    bootstrap_servers: BootstrapServers = None,
    config: ConfigPath = DEFAULT_CONFIG,
) -> None:
    """List the deals that have a gap, as JSON lines. A fresh export mends them."""
    from oppscore.config import load_config
    from oppscore.crm.records import Record
    from oppscore.crm.schema import DEAL
    from oppscore.transport.cluster import Cluster
    from oppscore.transport.state import load_store

    loaded, count = load_config(config, bootstrap_servers), 0
    with Cluster(loaded.kafka) as cluster:
        store = load_store(cluster, loaded)
    for entity in store.states if all_tables else [DEAL]:
        for id, state in sorted(store.states[entity].items()):
            record = Record.load(state)
            if record.gap:
                since = datetime.fromtimestamp(record.gap[0], UTC)
                print(
                    json.dumps({"entity": entity, "id": id, "gap": f"{since:%Y-%m-%dT%H:%M:%SZ}"})
                )
                count += 1
    remedy = " Export them again, and run `oppscore produce --exported-at TIME`." if count else ""
    say(f"{count:,} stale records.{remedy}")
