"""Compares what a read_committed reader finds with the offline scores of the same events.

Applying an event twice leaves a record as it was, so a repeat is caught by what else it writes:
a second forward, a second dead letter, or a score that does not follow from the one before.
"""

import json
from collections import Counter

from oppscore.crm.events import Event
from oppscore.transport.state import load_state
from tests import shop, team
from tests.chaos.history import FED, SCHEMA
from tests.service.harness import essence, scores
from tests.states import contents

SHOWN = 10  # Faults of one kind that are printed.


def check(cluster, events):
    """How often each promise was broken. Empty if none was."""
    offline = team.offline(events, schema=SCHEMA)
    expected = {id: essence(json.loads(score)) for id, score in offline.items()}
    found = scores(cluster)
    wrong = [id for id in found | expected if found.get(id) != expected.get(id)]
    for id in wrong[:SHOWN]:
        print(f"{id} ended at {found.get(id)}, and offline at {expected.get(id)}")
    faults = Counter({"wrong last score": len(wrong)})
    state = shop.state_of(*events, schema=SCHEMA)
    faults["wrong record"] = _wrong_records(load_state(cluster, SCHEMA), state)
    faults["wrong copy of a child row"] = _wrong_copies(cluster)
    faults["score out of sequence"] = _out_of_sequence(cluster)
    faults.update(_handled_once(cluster))
    return dict(+faults)


def _wrong_records(found, expected):
    found, expected = contents(found), contents(expected)
    return sum(found.get(key) != expected.get(key) for key in found | expected)


def _wrong_copies(cluster):
    stored, copies = map(cluster.latest, (cluster.topics.outcomes, cluster.topics.children))
    sent = {key: it for key, it in stored.items() if key[0] == "[" and len(json.loads(key)) == 3}
    return sum(sent.get(key) != copies.get(key) for key in sent | copies)


def _out_of_sequence(cluster):
    """Each score states its change, so a lost or repeated one breaks its deal's chain."""
    last, broken = {}, 0
    for message in cluster.read(cluster.topics.scores):
        score = json.loads(message.value) if message.value else {}
        previous = last.get(message.key, {})
        before, now = previous.get("probability"), score.get("probability")
        # While its related records arrive, a deal stays new and states no change.
        if previous.get("trend") == "new" and score.get("cause") == {"kind": "new"}:
            is_broken = score == previous
        else:
            is_broken = score.get("change") != (before and now and round(now - before, 4))
        broken += is_broken
        if is_broken and broken <= SHOWN:
            at = f"{message.partition}/{message.offset}, at {message.timestamp}"
            print(f"The score {at} is {score}, after {previous}")
        last[message.key] = score
    return broken


def _handled_once(cluster):
    places = cluster.partitioner(cluster.topics.changes)
    misplaced, forwarded, rubbish = Counter(), Counter(), Counter()
    for message in cluster.read(cluster.topics.changes):
        if message.key != FED.encode():
            # What a merge hands over depends on what had arrived. The survivors' records show it.
            forwarded[message.value] += not Event.parse(message.value).hops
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
