"""One history gives the same scores in every format, however late and often its messages come."""

from functools import cache
from random import Random

import orjson
import pytest

from oppscore.crm.intake import Intake
from oppscore.crm.schema import DEAL
from oppscore.scoring.registry import Registry
from oppscore.scoring.settings import ScoringSettings, WritebackSettings
from oppscore.simulation.crm import Simulation
from oppscore.sources.settings import Source
from oppscore.stream.processor import Processor
from oppscore.stream.replay import replay
from oppscore.stream.service import Service
from oppscore.stream.settings import StreamSettings
from oppscore.stream.setup import Setup
from oppscore.training.settings import QUICK
from oppscore.training.train import train
from oppscore.transport.cluster import Cluster
from oppscore.transport.topics import Topic
from tests.sources import encoders, registry, samples
from tests.sources.harness import decode
from tests.sources.history import history
from tests.states import loaded

CRM = Simulation(deals=80, days=80, seed=1)
HISTORY = history(CRM)


@cache
def model():
    past = Simulation(deals=400, seed=2)
    return train(loaded(past.schema, past.events()), QUICK)


def essence(score):
    score = orjson.loads(score)
    return score["status"], score.get("probability"), score["missing"]


def final_scores(schema, events):
    processor = Processor(schema, model(), ScoringSettings(), WritebackSettings())
    scores = replay(processor, map(Intake(schema).normalize, events), CRM.now)
    return {id: essence(score) for id, score in scores.items() if score}


@cache
def true_scores():
    return final_scores(CRM.schema, [step.event() for step in HISTORY])


def expected(encoder):
    return {str(encoder.id(id)): score for id, score in true_scores().items()}


def delivered(encoder):
    """In no order, and a tenth of them twice."""
    messages, random = encoder.encode(HISTORY), Random(0)
    messages += random.sample(messages, len(messages) // 10)
    random.shuffle(messages)
    return messages


def scores_through(encoder):
    messages = delivered(encoder)
    schema = encoder.schema
    return final_scores(schema, decode(encoder.format, *messages, schema=schema, **encoder.options))


def test_history_is_varied_enough_to_tell_formats_apart():
    scores = true_scores().values()
    assert {status for status, *_ in scores} == {"scored", "won", "lost"}
    assert len({probability for _, probability, _ in scores}) > 30
    assert {DEAL, "line_item"} <= {step.entity for step in HISTORY if step.op == "delete"}
    forgetful = [
        s._replace(changed={n: v for n, v in s.changed.items() if v is not None}) for s in HISTORY
    ]
    assert final_scores(CRM.schema, [step.event() for step in forgetful]) != true_scores()


@pytest.mark.parametrize("kind", encoders.JSON_ENCODERS)
def test_format_gives_the_same_scores(kind):
    encoder = kind(CRM)
    assert scores_through(encoder) == expected(encoder)


def test_avro_gives_the_same_scores():
    with registry.running() as server:
        encoder = encoders.DebeziumAvro(CRM, server)
        assert scores_through(encoder) == expected(encoder)


def test_merged_hubspot_deal_keeps_its_score_under_the_new_id():
    encoder = encoders.HubSpot(CRM)
    scores = expected(encoder)
    primary, other, *_ = (id for id, (status, *_) in scores.items() if status == "scored")
    merge = samples.MERGE | {"primaryObjectId": primary, "mergedObjectIds": [other]}
    messages = delivered(encoder)
    messages.insert(len(messages) // 2, [merge])
    merged = final_scores(encoder.schema, decode("hubspot", *messages, schema=encoder.schema))
    assert merged.keys() == scores.keys() - {primary, other} | {"41000000009"}
    assert merged["41000000009"] == scores[primary]


@pytest.mark.broker
def test_raw_topic_with_random_keys_gives_the_same_scores(kafka_settings, tmp_path):
    encoder, random = encoders.HubSpot(CRM), Random(0)
    webhooks = Topic(f"{kafka_settings.prefix}-webhooks", {"cleanup.policy": "delete"})
    models = Registry(str(tmp_path))
    models.add(model())
    models.promote(model().id)
    sources = (Source(topic=webhooks.name, format="hubspot"),)
    stream = StreamSettings(http_port=0)
    setup = Setup(encoder.schema, models, kafka_settings, sources, stream, as_of=CRM.now)
    with Cluster(kafka_settings) as cluster:
        cluster.write(webhooks, [(str(random.random()), it.value) for it in delivered(encoder)])
        Service(setup).run(until_idle=True)
        scores = cluster.latest(cluster.topics.scores)
        assert cluster.latest(cluster.topics.dead_letters) == {}
    assert {id: essence(score) for id, score in scores.items()} == expected(encoder)
