"""`oppscore produce`: publish exports, events or a CRM's messages."""

import sys
from itertools import islice
from pathlib import Path
from typing import Annotated

import typer

from oppscore.cli.options import DEFAULT_CONFIG, BootstrapServers, ConfigPath, ExportedAt, say

_REPORTED = 20


def produce(
    file: Annotated[
        Path | None,
        typer.Argument(
            help="A table of deals or a .jsonl file; by default, the configured tables."
        ),
    ] = None,
    format: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="FILE has one message a line: events, salesforce, dynamics, hubspot, debezium "
            "or rows.",
        ),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the events instead. Needs no broker.")
    ] = False,
    exported_at: ExportedAt = None,
    bootstrap_servers: BootstrapServers = None,
    config: ConfigPath = DEFAULT_CONFIG,
) -> None:
    """Publish the configured tables, or FILE, as events."""
    from oppscore.base import UserError
    from oppscore.config import Config, Settings, load_config, load_settings
    from oppscore.crm.files import holds_events
    from oppscore.sources.formats import file_source
    from oppscore.stream.message_file import MessageFile

    if format is None and file and holds_events(file):
        format = "events"
    lines = None
    if format is None:
        from oppscore.exports.tables import export_events, file_events

        schema = load_config(config, bootstrap_servers)
        settings: Settings = schema
        events = (
            file_events(schema, file, exported_at) if file else export_events(schema, exported_at)
        )
    elif file is None:
        raise UserError("--format describes a FILE, and none is given.")
    else:
        settings = load_settings(config, bootstrap_servers)
        source = file_source(format, settings.sources)
        lines = MessageFile(file, source, settings if isinstance(settings, Config) else None)
        events = lines.events()

    if dry_run:
        sys.stdout.buffer.writelines(event.dump() + b"\n" for event in events)
    else:
        from oppscore.transport.cluster import Cluster

        with Cluster(settings.kafka) as cluster:
            say(f"Published {cluster.publish(events):,} events to {cluster.topics.changes.name}.")
    if lines and (dropped := lines.dropped):
        names = ", ".join(dropped[:_REPORTED]) + (", ..." if len(dropped) > _REPORTED else "")
        say(f"Left out these fields, which are undeclared or personal data: {names}.")
    if lines and lines.faults:
        for number, reason in islice(lines.faults.items(), _REPORTED):
            say(f"{file}, line {number}: {reason}")
        raise UserError(f"{len(lines.faults):,} lines of {file} were bad. The others went through.")
