"""Compares what a read_committed reader finds with an offline replay of the same events.

Applying an event twice leaves a record as it was, so a repeat is caught by what else it writes:
a second forward, a second dead letter, or a score that does not follow from the one before.
"""

import json
from collections import Counter
from dataclasses import replace

from oppscore.crm.events import Event
from oppscore.crm.records import Record
from oppscore.transport.state import load_store
from tests import shop
from tests.chaos.history import FED
from tests.service.harness import essence, scores


def check(cluster, events):
    """How often each promise was broken. Empty if none was."""
    replayed = shop.processor()
    expected = {id: essence(s) for id, s in shop.published(replayed, *events).items() if s}
    found = scores(cluster)
    faults = Counter(
        {"wrong last score": sum(found.get(id) != expected.get(id) for id in found | expected)}
    )
    faults["wrong record"] = _wrong_records(load_store(cluster, shop.SCHEMA), replayed.store)
    faults["score out of sequence"] = _out_of_sequence(cluster)
    faults.update(_handled_once(cluster))
    return dict(+faults)


def _wrong_records(found, expected):
    def facts(store, entity, id):
        return replace(store.get(entity, id) or Record(), memo=None, history={})

    return sum(
        facts(found, entity, id) != facts(expected, entity, id)
        for entity in expected.states
        for id in found.states[entity] | expected.states[entity]
    )


def _out_of_sequence(cluster):
    """Each score states its change, so a lost or repeated one breaks its deal's chain."""
    last, broken = {}, 0
    for message in cluster.read(cluster.topics.scores):
        score = json.loads(message.value) if message.value else {}
        previous = last.get(message.key, {})
        before, now = previous.get("probability"), score.get("probability")
        # While its related records arrive, a deal stays new and states no change.
        if previous.get("trend") == "new" and score.get("cause") == {"kind": "new"}:
            broken += score == previous
        else:
            broken += score.get("change") != (before and now and round(now - before, 4))
        last[message.key] = score
    return broken


def _handled_once(cluster):
    places = cluster.partitioner(cluster.topics.changes)
    misplaced, forwarded, rubbish = Counter(), Counter(), Counter()
    for message in cluster.read(cluster.topics.changes):
        if message.key != FED.encode():
            forwarded[message.value] += 1
        elif message.value.startswith(b"rubbish"):
            rubbish[message.partition, message.offset] += 1
        elif places[Event.parse(message.value).id] != message.partition:
            misplaced[message.value] += 1
    letters = (json.loads(message.value) for message in cluster.read(cluster.topics.dead_letters))
    refused = Counter((letter["partition"], letter["offset"]) for letter in letters)
    assert all([misplaced, rubbish]), "The input had nothing to forward, or nothing to refuse."
    return {
        "event never forwarded": (misplaced - forwarded).total(),
        "event forwarded twice": (forwarded - misplaced).total(),
        "dead letter lost": (rubbish - refused).total(),
        "dead letter repeated": (refused - rubbish).total(),
    }
