"""`oppscore stale`: the records whose source lost a change."""

import json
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
    from oppscore.app.operations import stale_records
    from oppscore.config import load_config

    records = stale_records(load_config(config, bootstrap_servers), all_tables=all_tables)
    count = 0
    for entity, id, gap in records:
        print(json.dumps({"entity": entity, "id": id, "gap": f"{gap:%Y-%m-%dT%H:%M:%SZ}"}))
        count += 1
    remedy = " Export them again, and run `oppscore produce --exported-at TIME`." if count else ""
    say(f"{count:,} stale records.{remedy}")
