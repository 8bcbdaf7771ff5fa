"""CPU µs to decode one message in each format: `python -m benchmarks.formats`."""

import time
import tomllib
from itertools import cycle, islice
from statistics import median
from types import SimpleNamespace

import orjson

from oppscore.crm.intake import Intake
from oppscore.crm.schema import DEAL, Schema
from oppscore.sources.formats import decoder
from oppscore.sources.settings import Source
from tests.sources import encoders, registry
from tests.sources.harness import NOON, raw
from tests.sources.history import Step

SIZES = (4, 40, 400)  # Fields in the record, all of them set by the message.
SAMPLES = 7
SAMPLE_SECONDS = 0.03
VALUES = {
    "category": "Proposal",
    "money": 7250.25,
    "text": "Legal has the contract, and finance wants another quote.",
    "date": "2026-09-30T08:15:00Z",
    "number": 12.0,
}


def crm_with(size):
    """A config with `size` fields of mixed types, and an update that sets them all."""
    names = ["Stage", *(f"Field{n}" for n in range(1, size))]
    types = dict(zip(names, islice(cycle(VALUES), size), strict=True))
    toml = 'outcome = { won = { Stage = ["Won"] }, lost = { Stage = ["Lost"] } }\n'
    toml += f"[tables.{DEAL}.fields]\n"
    toml += "".join(f'{name} = {{ type = "{type}" }}\n' for name, type in types.items())
    fields = {name: VALUES[type] for name, type in types.items()}
    crm = SimpleNamespace(toml=toml, schema=Schema.model_validate(tomllib.loads(toml)))
    return crm, Step(DEAL, "O-1", "patch", fields, fields, NOON, 1)


class Events(encoders.Encoder):
    format = "events"

    def messages(self, step):
        yield orjson.loads(step.event().dump())


def microseconds(work):
    def sample():
        count, start = 0, time.thread_time()
        while (spent := time.thread_time() - start) < SAMPLE_SECONDS:
            for _ in range(10):
                work()
            count += 10
        return spent / count * 1e6

    work()
    return median(sample() for _ in range(SAMPLES))


def measure(encoder, step):
    """Decoding alone, and with Intake. HubSpot's one event for each field come in one batch."""
    parts = list(encoder.messages(step))
    message = raw(parts if encoder.format == "hubspot" else parts[0])
    schema = encoder.schema
    decode = decoder(Source(topic="raw", format=encoder.format, **encoder.options), schema)
    normalize = Intake(schema).normalize
    return (
        microseconds(lambda: decode(message)),
        microseconds(lambda: [normalize(event) for event in decode(message)]),
    )


def main():
    print("CPU µs per message: decoded (decoded and admitted)\n")
    print("| Format |" + "".join(f" {size} fields |" for size in SIZES))
    print("|---|" + "---:|" * len(SIZES))
    with registry.running() as server:
        for kind in (Events, *encoders.JSON_ENCODERS, encoders.DebeziumAvro):
            cells = []
            for crm, step in map(crm_with, SIZES):
                encoder = kind(crm, server) if kind is encoders.DebeziumAvro else kind(crm)
                cells.append(" {:,.0f} ({:,.0f}) |".format(*measure(encoder, step)))
            print(f"| {kind.__name__} |{''.join(cells)}", flush=True)


if __name__ == "__main__":
    main()
