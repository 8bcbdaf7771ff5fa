"""Runs the scorer on a real broker, in a thread or as the command, and reads what it published."""

import json
import os
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from types import SimpleNamespace

from oppscore.crm.schema import Schema
from oppscore.scoring.registry import Registry
from oppscore.stream.service import Service
from oppscore.stream.settings import StreamSettings
from oppscore.stream.setup import Setup
from oppscore.transport import blocks
from tests import shop

CLIENTS = ["kafka-python", "confluent-kafka"]
COMMAND = [sys.executable, "-c", "from oppscore.cli.app import main; main()"]


def registry_in(folder, crm=shop):
    registry = Registry(str(folder / "models"))
    registry.add(crm.model())
    registry.promote(crm.model().id)
    return registry


def setup_for(kafka, registry, **changes):
    stream = StreamSettings(http_port=0, model_poll_seconds=0.05)
    return Setup(
        **{"schema": shop.SCHEMA, "stream": stream, "as_of": shop.NOW} | changes,
        registry=registry,
        kafka=kafka,
    )


def shop_with(base=shop.SCHEMA, **fields):
    """The shop's schema with more fields, by table."""
    schema = base.model_dump(mode="json", exclude_defaults=True)
    for entity, more in fields.items():
        schema["tables"][entity]["fields"] |= more
    return Schema.model_validate(schema)


def drain(setup):
    service = Service(setup)
    service.run(until_idle=True)
    return service


@contextmanager
def running(setup):
    service = Service(setup)
    with ThreadPoolExecutor(1) as pool:
        ended = pool.submit(service.run)
        try:
            yield service
        finally:
            service.stop()
            ended.result(120)


def eventually(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "It did not come about."
        time.sleep(0.05)
    return result


def send(cluster, topic, *messages):
    """Write (partition, key, value) as a stranger would, wherever that puts it."""
    with closing(cluster.writer()) as writer:
        for partition, key, value in messages:
            writer.send(topic, [(key, value)], {key: partition})
        writer.flush()


def essence(score):
    """What must not depend on the order of arrival."""
    return score and {
        name: score[name] for name in ("status", "probability", "positive", "negative", "missing")
    }


def scores(cluster):
    """The last word on each deal that has a score."""
    latest = cluster.latest(cluster.topics.scores)
    return {id: essence(json.loads(score)) for id, score in latest.items()}


def stored_deals(cluster):
    """The last record of each deal that the deals topic holds."""
    found = {}
    for it in cluster.read(topic := cluster.topics.deals):
        batch = SimpleNamespace(topic=topic.name, keys=[it.key].copy, values=[it.value])
        for stored, _ in blocks.unpack(batch):
            found.update(zip(stored.ids, stored.records, strict=True))
    return {id: record for id, record in found.items() if record}


def offline(events):
    published = shop.published(shop.processor(), *events)
    return {id: essence(score) for id, score in published.items() if score}


def deals(count, account="A"):
    fields = {"Stage": "Open", "Account": account, "Created": "2026-01-01"}
    return [shop.event("upsert", f"D{n}", Discount=n % 20, **fields) for n in range(count)]


def account(staff, day=0, id="A"):
    return shop.event("upsert", id, day, entity="account", Staff=staff)


def held(service):
    return len(service.metrics.processor.state.deals) if service.metrics.ready else None


def page(log, path):
    """The status and text of a page of the scorer that wrote `log`."""
    port = int(re.findall(r"127.0.0.1:(\d+)/metrics", log)[-1])
    with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request("GET", path)
        response = connection.getresponse()
        return response.status, response.read().decode()


def write_config(folder, kafka, schema=shop.SCHEMA, **sections):
    """An oppscore.toml for the shop."""

    def toml(value):
        if isinstance(value, dict):
            return "{" + ", ".join(f'"{key}" = {toml(part)}' for key, part in value.items()) + "}"
        return f"[{', '.join(map(toml, value))}]" if isinstance(value, list) else json.dumps(value)

    config = schema.model_dump(mode="json", exclude_defaults=True) | sections
    config["kafka"] = kafka.model_dump(mode="json", exclude_none=True)
    config.setdefault("stream", {"http_port": 0})
    path = folder / "oppscore.toml"
    path.write_text("".join(f"{key} = {toml(value)}\n" for key, value in config.items()))
    return path


def consume(folder, **variables):
    """The exit code and messages of `oppscore consume --until-idle`."""
    with start(folder, "--until-idle", **variables) as process:
        try:
            said = process.communicate(timeout=180)[1]
        finally:
            process.kill()
    return process.returncode, said


def start(folder, *arguments, command=COMMAND, log=subprocess.PIPE, **variables):
    """`oppscore consume`, as a process."""
    clean = {name: v for name, v in os.environ.items() if not name.startswith("OPPSCORE_")}
    options = ["--config", folder / "oppscore.toml", "--as-of", shop.NOW.isoformat()]
    return subprocess.Popen(
        [*command, "consume", *options, *arguments], env=clean | variables, stderr=log, text=True
    )
