import threading

import pytest

from oppscore.transport import confluent
from oppscore.transport.client import Assignment, OutageError
from oppscore.transport.settings import KafkaSettings


def test_a_commit_that_librdkafka_never_answers_ends_as_an_outage(monkeypatch):
    """Seen in the fault run, after a broker was killed: the call ignored its own timeout."""
    released = threading.Event()

    class Stuck:
        def __init__(self, _):
            self.flush = self.commit_transaction = lambda _: 0
            self.send_offsets_to_transaction = lambda *_: released.wait()

    monkeypatch.setattr(confluent.confluent_kafka, "Producer", Stuck)
    writer = confluent.Writer(KafkaSettings(timeout_seconds=1))
    with pytest.raises(OutageError, match="did not confirm a commit within 1 s"):
        writer.commit({("topic", 0): 1}, Assignment(frozenset(), None))
    released.set()
