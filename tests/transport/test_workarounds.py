"""Each fault that transport/workarounds.py gets round, in kafka-python as it comes.

A test that fails before it reaches the workaround means that the library has been mended.
"""

import threading
import time
from contextlib import closing

import pytest
from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition, errors

from oppscore.transport import workarounds
from oppscore.transport.deadlines import Background
from oppscore.transport.kafka_python import connection
from oppscore.transport.topics import Topic
from tests.service.harness import eventually, send
from tests.transport.clients import secure, write

pytestmark = pytest.mark.broker


@pytest.fixture
def client():
    return "kafka-python"


def read_unaided(cluster, topic):
    """The values in a topic's first partition."""
    at, values = TopicPartition(topic.name, 0), []
    options = connection(cluster.settings) | {"isolation_level": "read_committed"}
    with closing(KafkaConsumer(**options)) as consumer:
        consumer.assign([at])
        consumer.seek(at, 0)
        end = consumer.end_offsets([at])[at]
        while consumer.position(at) < end:
            values += [record.value for record in consumer.poll(100).get(at, ())]
    return values


def test_a_marker_that_compaction_has_emptied_stops_a_consumer(cluster, opened):
    eager = {"segment.ms": 100, "delete.retention.ms": 0, "min.cleanable.dirty.ratio": 0}
    topic = Topic(f"{cluster.settings.prefix}.eager", {"cleanup.policy": "compact"} | eager)
    cluster.prepare(topic)
    write(opened(cluster.transactions(topic.name)), topic, ("key", b"1"))
    opened(cluster.transactions(topic.name))  # Aborts it. The marker keeps the producer's epoch.

    def crash():
        time.sleep(0.3)
        send(cluster, topic.name, (0, "key", b"2"))  # Closes a segment.
        try:
            read_unaided(cluster, topic)
        except RuntimeError as error:
            return error

    assert "StopIteration" in str(eventually(crash))
    assert cluster.latest(topic) == {"key": b"2"}


def test_a_header_name_that_is_not_utf8_stops_a_consumer(cluster, opened):
    class Mangled(str):
        def encode(self, *_):
            return b"\xff"

    cluster.prepare(topic := cluster.topics.changes)
    producer = opened(KafkaProducer(**connection(cluster.settings), linger_ms=1000))
    for name in ("before", Mangled(), "après"):
        producer.send(topic.name, b"value", partition=0, headers=[(name, b"x")])
    producer.flush(60)

    with pytest.raises(errors.CorruptRecordError, match="UnicodeDecodeError"):
        read_unaided(cluster, topic)
    assert [(it.value, it.headers) for it in cluster.read(topic)] == [
        (b"value", [(name, b"x")]) for name in ("before", "\N{REPLACEMENT CHARACTER}", "après")
    ]


def test_a_join_that_ends_between_two_polls_is_thrown_away(cluster, opened):
    cluster.prepare(topic := cluster.topics.changes)
    options = connection(cluster.settings) | {"group_id": cluster.settings.prefix}
    consumer = opened(KafkaConsumer(topic.name, **options, enable_auto_commit=False))
    consumer.partitions_for_topic(topic.name)

    def joined_three_times():
        consumer.poll(0)
        time.sleep(0.2)
        return consumer.assignment() or consumer.group_metadata().generation_id >= 3

    eventually(joined_three_times)
    assert not consumer.assignment()

    background = opened(Background())
    workarounds.rejoin(consumer, background).result(60)
    assert len(consumer.assignment()) == 3
    assert workarounds.rejoin(consumer, background) is None


def test_closing_with_an_undelivered_record_leaves_the_producer_running(cluster):
    cluster.prepare(topic := cluster.topics.changes)
    before = set(threading.enumerate())
    producer = KafkaProducer(**connection(cluster.settings), allow_auto_create_topics=False)
    (thread,) = set(threading.enumerate()) - before
    producer.send(topic.name, b"delivered", partition=0).get(60)
    cluster.admin.delete([topic])
    eventually(lambda: not cluster.admin.descriptions([topic.name]))
    undelivered = producer.send(topic.name, b"undelivered", partition=0)

    with pytest.raises(errors.KafkaTimeoutError):
        producer.close(timeout=0)
    thread.join(0.5)
    assert thread.is_alive()

    workarounds.close_now(producer)
    thread.join(60)
    assert not thread.is_alive()
    assert undelivered.failed()


def test_a_failed_connection_is_reported_as_a_bare_timeout(own_broker):
    untrusted = secure(own_broker, ca_file=None, timeout_seconds=2)
    with (
        workarounds.connection_complaints() as complaints,
        pytest.raises(errors.KafkaTimeoutError) as raised,
    ):
        KafkaAdminClient(**connection(untrusted))
    assert "CERTIFICATE" not in str(raised.value)
    assert "CERTIFICATE_VERIFY_FAILED" in complaints.last


def test_a_wrong_password_is_tried_until_it_times_out(own_broker):
    def log_in(seconds):
        wrong = secure(own_broker, password="wrong", timeout_seconds=seconds)
        KafkaAdminClient(**connection(wrong))

    with pytest.raises(errors.KafkaTimeoutError):
        log_in(3)
    with workarounds.connection_complaints(), pytest.raises(errors.SaslAuthenticationFailedError):
        log_in(60)
