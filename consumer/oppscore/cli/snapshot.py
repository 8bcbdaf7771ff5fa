"""`oppscore snapshot`."""

from typing import TYPE_CHECKING, Annotated

import typer

from oppscore.cli.options import DEFAULT_CONFIG, AsOf, BootstrapServers, ConfigPath, say

if TYPE_CHECKING:
    from oppscore.config import Config


def snapshot(
    erase: Annotated[
        list[str] | None,
        typer.Option(metavar="ID", help="Instead, remove this deal from all snapshots, for good."),
    ] = None,
    table: Annotated[
        str, typer.Option(metavar="NAME", help="The table that --erase removes from.")
    ] = "opportunity",
    as_of: AsOf = None,
    bootstrap_servers: BootstrapServers = None,
    config: ConfigPath = DEFAULT_CONFIG,
) -> None:
    """Save the stream's state as Parquet, for later training, and print the file's path."""
    from oppscore.config import load_config

    settings = load_config(config, bootstrap_servers)
    if erase:
        _erase(settings, table, erase)
        return

    from oppscore.crm.snapshots import Snapshots
    from oppscore.jobs.snapshot import take_snapshot

    time, _ = take_snapshot(settings, settings.kafka, settings.sources, settings.snapshots, as_of)
    print(Snapshots(settings.snapshots.folder).path(time))


def _erase(config: "Config", table: str, ids: list[str]) -> None:
    from oppscore.base import UserError
    from oppscore.crm.ids import long_salesforce_id
    from oppscore.crm.snapshots import Snapshots

    if table not in config.tables:
        raise UserError(f"`{table}` is not a configured table ({', '.join(config.tables)}).")
    ids = [id.strip() for id in ids]
    if config.crm == "salesforce":
        ids = list(map(long_salesforce_id, ids))
    removed = Snapshots(config.snapshots.folder).erase(table, ids)
    found = f"Removed {removed:,} rows" if removed else "No snapshot held that; check the id"
    say(f"{found}. Later snapshots will leave it out.")
