"""Steps that the transport's tests share."""

import uuid

from oppscore.transport.settings import KafkaSettings
from tests import broker
from tests.service.harness import eventually


def secure(own_broker, **changes):
    login = {"sasl": "PLAIN", "username": broker.USER, "password": broker.PASSWORD}
    return KafkaSettings(
        bootstrap_servers=own_broker.secure_address,
        prefix=f"t{uuid.uuid4().hex[:8]}",
        partitions=1,
        **login | {"ca_file": own_broker.certificate} | changes,
    )


def join(cluster, opened):
    cluster.prepare()
    member = opened(cluster.member([cluster.topics.changes.name]))
    return member, eventually(lambda: member.poll(0.05))


def write(writer, topic, *records):
    writer.begin()
    writer.send(topic.name, records, dict.fromkeys((key for key, _ in records), 0))
    writer.flush()
