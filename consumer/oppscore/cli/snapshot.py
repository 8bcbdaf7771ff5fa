"""`oppscore snapshot`."""

from typing import Annotated

import typer

from oppscore.cli.options import DEFAULT_CONFIG, AsOf, BootstrapServers, ConfigPath, say


def snapshot(
    erase: Annotated[
        list[str] | None,
        typer.Option(metavar="ID", help="Instead, remove this deal from all snapshots, for good."),
    ] = None,
    table: Annotated[
        str, typer.Option(metavar="NAME", help="The table that --erase removes from.")
    ] = "opportunity",
    scrub: Annotated[
        bool,
        typer.Option(
            "--scrub", help="Instead, remove undeclared fields and personal data from all."
        ),
    ] = False,
    as_of: AsOf = None,
    bootstrap_servers: BootstrapServers = None,
    config: ConfigPath = DEFAULT_CONFIG,
) -> None:
    """Save the stream's state as Parquet, for later training, and print the file's path."""
    from oppscore.app import operations
    from oppscore.config import load_config
    from oppscore.crm.snapshots import Snapshots
    from oppscore.jobs.snapshot import take_snapshot

    it = load_config(config, bootstrap_servers)
    snapshots = Snapshots(it.snapshots.folder)
    if erase:
        removed = operations.erase(it, table, erase)
        found = f"Removed {removed:,} rows" if removed else "No snapshot held that; check the id"
        say(f"{found}. Later snapshots will leave it out.")
    elif scrub:
        snapshots.scrub(it)
        say(f"Rewrote {len(snapshots.times()):,} snapshots with only the fields that are stored.")
    else:
        print(snapshots.path(take_snapshot(it, it.kafka, it.sources, it.snapshots, as_of)[0]))
