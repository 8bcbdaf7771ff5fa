"""A hand-written exactly-once loop: confluent-kafka, orjson, a changelog and stacked prediction.

python -m benchmarks.peers.handwritten SERVERS PREFIX FOLDER xgboost|onedal
"""

import gc
import sys

import numpy as np
import orjson
from confluent_kafka import Consumer, Producer

from benchmarks.peers.deals import Features, merge
from benchmarks.peers.stacked import Stacked

CAPACITY = 200_000


class Scorer:
    def __init__(self, folder, engine):
        self._model = Stacked(folder, engine)
        self._features = Features(self._model.layout)
        self._rows = np.tile(self._model.layout.defaults, (CAPACITY, 1))
        self._records = {}  # Id -> facts, place among the rows, and that row.
        self._record("")  # Stands in for a missing account.

    def _record(self, id):
        place = len(self._records)
        return self._records.setdefault(id, ({}, place, memoryview(self._rows[place])))

    def handle(self, values):
        """The changed records, and the changed deals' scores."""
        records, encode, changed, deals = self._records, self._features.encode, {}, {}
        for value in values:
            event = orjson.loads(value)
            id = event["id"]
            facts, place, row = records.get(id) or self._record(id)
            encode(row, merge(facts, event))
            changed[id] = facts
            if event["entity"] == "opportunity":
                deals[id] = facts, place, records.get(facts.get("Account")) or records[""]
        return changed, self._scores(deals) if deals else []

    def _scores(self, deals):
        span, score = self._features.account_span, self._features.score
        rows = self._rows[[place for _, place, _ in deals.values()]]
        rows[:, span] = self._rows[[account[1] for _, _, account in deals.values()], span]
        probabilities, impacts, order = self._model.judge(rows)
        judged = zip(
            probabilities.round(4).tolist(), impacts.round(4).tolist(), order.tolist(), strict=True
        )
        return [
            score(id, facts, account[0], *judgement)
            for (id, (facts, _, account)), judgement in zip(deals.items(), judged, strict=True)
        ]


def main(servers, prefix, folder, engine):
    scorer = Scorer(folder, engine)
    common = {"bootstrap.servers": servers}
    reading = {"group.id": prefix, "enable.auto.commit": False, "auto.offset.reset": "earliest"}
    consumer = Consumer(common | reading | {"fetch.queue.backoff.ms": 10})
    producer = Producer(
        common | {"transactional.id": prefix, "linger.ms": 20, "partitioner": "murmur2_random"}
    )
    consumer.subscribe([f"{prefix}.changes"])
    producer.init_transactions()
    scores_topic, state_topic = f"{prefix}.scores", f"{prefix}.state"
    gc.disable()
    while True:
        if not (messages := consumer.consume(2000, 0.05)):
            continue
        changed, scores = scorer.handle([message.value() for message in messages])
        producer.begin_transaction()
        for id, facts in changed.items():
            producer.produce(state_topic, orjson.dumps(facts), id)
        for score in scores:
            producer.produce(scores_topic, orjson.dumps(score), score["opportunity_id"])
        positions = consumer.position(consumer.assignment())
        producer.send_offsets_to_transaction(positions, consumer.consumer_group_metadata())
        producer.commit_transaction()


if __name__ == "__main__":
    main(*sys.argv[1:])
