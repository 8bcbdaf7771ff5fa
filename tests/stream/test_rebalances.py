"""Two instances over state topics in lists, with crashes and restores that are cut short."""

import json
from collections import defaultdict
from datetime import timedelta
from itertools import islice
from random import Random
from types import SimpleNamespace

import pytest

from oppscore.stream import deal_log
from oppscore.stream.closed_deals import CLOSED_DEAL
from oppscore.stream.replica import Replica
from oppscore.stream.results import DealWrites
from oppscore.transport.partitioner import Partitioner
from oppscore.transport.topics import NUDGE, Topics
from tests import team
from tests.crm.test_against_oracle import disordered, news, team_history
from tests.shop import START, deal_writes
from tests.states import contents, ids_in

PARTITIONS = range(4)
PLACES, TOPICS = Partitioner(len(PARTITIONS)), Topics("t")
CLUSTER = SimpleNamespace(
    topics=TOPICS,
    partitioner=lambda _: PLACES,
    partitions=lambda topic: [(topic.name, number) for number in PARTITIONS],
)


class Instance:
    def __init__(self, logs, random):
        self.processor, self._logs, self._random = team.processor(horizon_days=1), logs, random
        self._replica, self._owned, self._positions = Replica(CLUSTER, self.processor), set(), {}

    def take_over(self, owned, *, cut_short):
        self._replica.read_to(self._positions)
        self._replica.own(owned)
        self._owned, self._positions = owned, dict(self._replica.positions)
        self.read(self._random.randint(0, 8) if cut_short else 10**6)
        self._replica.read_to(self._positions)
        if not self._unread():
            for results in islice(self.processor.catch_up(3, START), 1 if cut_short else None):
                self._commit(results)
        self._positions = {} if cut_short else self._replica.followed()

    def read(self, batches, now=None):
        for _ in range(batches):
            if not (unread := self._unread()):
                return
            at = self._random.choice(unread)
            if at[0] == TOPICS.deals.name and self._random.random() < 0.2:
                compact(self._logs[at])
            messages = self._logs[at][self._positions[at] :][: self._random.randint(1, 6)]
            self._positions[at] += len(messages)
            keys, values = map(list, zip(*messages, strict=True))
            self._replica.load(
                SimpleNamespace(topic=at[0], partition=at[1], keys=keys.copy, values=values), now
            )

    def _unread(self):
        return [at for at, done in self._positions.items() if done < len(self._logs[at])]

    def step(self, inputs, day, backlog):
        events = []
        for number in self._owned:
            count = self._random.randint(0, 5)
            events, inputs[number] = events + inputs[number][:count], inputs[number][count:]
        results = self.apply(events, day, backlog)
        for event in results.follow_ups:
            inputs[PLACES[event.id]].append(event)
        if self._random.random() < 0.3:
            self.processor.state.collect()
        return results.scores

    def apply(self, events, day, backlog=999):
        results = self.processor.handle(events, now := START + timedelta(days=day), backlog)
        self._replica.free_blocks(results.state, now.timestamp(), backlog)
        assert {PLACES[id] for id, _ in results.scores} <= self._owned
        self._commit(results, now)
        return results

    def _commit(self, results, now=START):
        messages = list(self._replica.messages(results.state, now.timestamp()))
        for topic, _, places in messages:
            assert topic == TOPICS.children.name or set(places.values()) <= self._owned
        write(self._logs, messages)


def as_before_the_upgrade(logs, inputs):
    """Apply half of the input, and leave each deal under its own key, the child rows in the related
    topic, and no track records. A processor that was never given partitions stores the rows so."""
    scorer, events = team.processor(horizon_days=1), []
    for waiting in inputs.values():
        events += (waiting.pop(0) for _ in range(len(waiting) // 2))
    scores = {}
    for day, some in ((55, events), (58, [])):
        results = scorer.handle(some, START + timedelta(day), 999)
        results.state.related = [it for it in results.state.related if it[0] != CLOSED_DEAL]
        deals, results.state.deals = deal_writes(results), DealWrites()
        write(logs, [(TOPICS.deals.name, deals, PLACES)])
        write(logs, Replica(CLUSTER, scorer).messages(results.state, 0))
        scores.update(results.scores)
        for event in results.follow_ups:
            inputs[PLACES[event.id]].append(event)
    return scores


def write(logs, messages):
    for topic, records, places in messages:
        for key, record in records:
            logs[topic, places[key]].append((key.encode(), record))


def compact(log):
    """As Kafka may at any moment, even ahead of a reader. Offsets stay as they are."""
    last = {key: offset for offset, (key, _) in enumerate(log)}
    log[:] = [it if last[it[0]] == at else (NUDGE.encode(), None) for at, it in enumerate(log)]


@pytest.mark.parametrize("seed", range(16))
def test_whichever_instance_has_a_partition_the_scores_end_the_same(seed):
    random, logs, inputs = Random(seed), defaultdict(list), defaultdict(list)
    for event in disordered(events := team_history(random), random):
        inputs[PLACES[event.id]].append(event)
    instances, day = [Instance(logs, random) for _ in "ab"], 60
    scores = as_before_the_upgrade(logs, inputs) if seed % 2 else {}

    def rebalance():
        for cut_short in [True] * random.randint(0, 2) + [False]:
            owners = random.choices(instances, k=len(PARTITIONS))
            for it in instances:
                it.take_over({n for n in PARTITIONS if owners[n] is it}, cut_short=cut_short)

    rebalance()
    while any(inputs.values()):
        (it := random.choice(instances)).read(random.choice([0, 2, 99]), START + timedelta(day))
        scores.update(it.step(inputs, day, random.choice([0, 1, 99])))
        day, luck = day + random.choice([0, 0, 3]), random.random()
        if luck < 0.1:
            instances[random.randrange(2)] = Instance(logs, random)
        if luck < 0.3:
            rebalance()
    for it in instances * 8:
        it.read(10**6, START + timedelta(day))
        scores.update(it.step(inputs, day, 999))
    assert news({id: it for id, it in scores.items() if it}) == news(team.offline(events, day))
    copies = {key: it for at in CLUSTER.partitions(TOPICS.children) for key, it in logs[at]}
    deals = [json.loads(key)[2] for key, it in copies.items() if it]
    held = [it.processor.state for it in instances]
    in_memory = sum(len(state.tables[name]) for state in held for name in team.SCHEMA.children)
    assert in_memory == sum(
        bool(scores.get(id)) and id in ids_in(it) for id in deals for it in held
    )
    assert not any(it.processor.unmoved for it in instances)
    (fresh := Instance(logs, random)).take_over(set(PARTITIONS), cut_short=False)
    assert ids_in(fresh.processor.state) == set.union(*map(ids_in, held))


def alone(*events):
    """An instance that has every partition and has applied the events, and its topics."""
    instance = Instance(logs := defaultdict(list), Random(0))
    instance.take_over(set(PARTITIONS), cut_short=False)
    instance.apply(events, day=60)
    return instance, logs


def live_blocks(logs):
    latest = {key: it for at in CLUSTER.partitions(TOPICS.deals) for key, it in logs[at]}
    return list(filter(None, latest.values()))


def test_a_deleted_deals_values_are_in_no_block_after_half_a_day():
    instance, logs = alone(team.deal("gone", Notes="private"), team.deal("kept", Notes="public"))
    instance.apply([team.event("delete", "gone", 1)], day=60.1)
    assert b"private" in b"".join(live_blocks(logs))
    instance.apply([], day=60.5)
    assert b"private" not in (stored := b"".join(live_blocks(logs)))
    assert b"public" in stored
    assert not instance.apply([], day=60.9).state


def test_a_rescore_that_never_ends_holds_the_old_blocks_for_an_hour_at_most():
    instance, logs = alone(team.deal("gone", Notes="private"), *map(team.deal, "abcdefgh"))
    instance.apply([team.event("delete", "gone", 1)], day=60.1)
    for hours, is_kept in ((0.5, True), (1.6, False)):
        instance.processor.use(team.model())
        for _ in range(6):
            instance.apply([], day=60.5 + hours / 24, backlog=1)
        assert instance.processor.waiting
        assert (b"private" in b"".join(live_blocks(logs))) == is_kept


def test_old_blocks_that_a_rebalance_brings_are_freed_at_once():
    logs, theirs = defaultdict(list), {PLACES["gone"]}
    one, other = (Instance(logs, Random(0)) for _ in "ab")
    one.take_over(set(PARTITIONS) - theirs, cut_short=False)
    other.take_over(theirs, cut_short=False)
    other.apply([team.deal("gone", Notes="private")], day=60)
    other.apply([team.event("delete", "gone", 1)], day=60)
    one.apply([team.deal(id) for id in "abcdefgh" if PLACES[id] not in theirs], day=60.6)
    one._replica.wrote_to({at: len(log) for at, log in logs.items()})
    one.take_over(set(PARTITIONS), cut_short=False)
    one.apply([], day=60.6)
    assert b"private" not in b"".join(live_blocks(logs))


def test_blocks_that_hold_nothing_replaced_are_left_alone_however_small(monkeypatch):
    monkeypatch.setattr(deal_log, "_SPARE_RECORDS", 0)
    instance, _ = alone(*(team.deal(f"D{n}", Notes="x" * 70_000) for n in range(8)))
    assert not instance.apply([], day=60).state


def test_the_blocks_stay_within_a_few_times_the_size_of_the_deals(monkeypatch):
    monkeypatch.setattr(deal_log, "_SPARE_RECORDS", 0)
    instance, logs = alone(*(team.deal(f"D{n}") for n in range(400)))
    first, random = sum(map(len, live_blocks(logs))), Random(0)
    for turn in range(60):
        edited = random.sample(range(100), random.choice([1, 90]))  # The rest are never edited.
        instance.apply([team.event("patch", f"D{n}", turn, Discount=turn) for n in edited], day=60)
        assert sum(map(len, live_blocks(logs))) < 3 * first
    (fresh := Instance(logs, random)).take_over(set(PARTITIONS), cut_short=False)
    assert contents(fresh.processor.state) == contents(instance.processor.state)


def test_a_retired_deal_stays_retired_if_the_block_that_removed_it_is_missed():
    instance, logs = alone(team.deal("D"))
    early = list(logs[at := (TOPICS.deals.name, PLACES["D"])])
    instance.apply([team.event("patch", "D", 1, Stage="Won")], day=60)
    instance.apply([], day=70)
    assert not ids_in(instance.processor.state)
    logs[at] = early
    (fresh := Instance(logs, Random(0))).take_over(set(PARTITIONS), cut_short=False)
    assert not fresh.apply([], day=70).scores
    assert not ids_in(fresh.processor.state)
