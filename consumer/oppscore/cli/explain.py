"""`oppscore explain`."""

from datetime import UTC, datetime
from typing import Annotated

import typer

from oppscore.cli.options import DEFAULT_CONFIG, AsOf, ConfigPath, ExportedAt, Json


def explain(
    id: Annotated[str, typer.Argument(help="The deal's id.")],
    changes: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="FIELD=VALUE", help="What if a field held this value?"),
    ] = None,
    live: Annotated[
        bool, typer.Option("--live", help="Read Kafka's state, not the exports.")
    ] = False,
    bootstrap_servers: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Kafka brokers; implies --live.")
    ] = None,
    as_of: AsOf = None,
    exported_at: ExportedAt = None,
    json: Json = False,
    config: ConfigPath = DEFAULT_CONFIG,
) -> None:
    """Show why a deal has its score, and what goes with a higher one."""
    from oppscore.base import UserError
    from oppscore.cli.explanation import show
    from oppscore.config import load_config
    from oppscore.crm.store import Store
    from oppscore.exports.tables import export_events
    from oppscore.scoring.registry import Registry
    from oppscore.stream.offline import Offline

    pairs = [change.partition("=") for change in changes or ()]
    if not all(name and equals for name, equals, _ in pairs):
        raise UserError("--set takes FIELD=VALUE, such as --set Discount=10. No value clears it.")
    settings = load_config(config, bootstrap_servers)
    model = Registry(settings.registry).load()
    if live or bootstrap_servers:
        from oppscore.transport.cluster import Cluster
        from oppscore.transport.state import load_store

        with Cluster(settings.kafka) as cluster:
            store = load_store(cluster, settings, retired=True)
    else:
        store = Store(settings)
        store.apply_all(export_events(settings, exported_at))
    offline = Offline(store, model, settings.scoring)
    what_if = {name.strip(): value for name, _, value in pairs}
    explanation = offline.explain(offline.stored(id), as_of or datetime.now(UTC), what_if)
    if json:
        print(explanation.model_dump_json())
    else:
        show(explanation)
