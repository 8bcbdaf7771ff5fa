"""One history gives the same scores in every format, however late and often its messages come."""

from functools import cache
from random import Random

import orjson
import pytest

from oppscore.crm.intake import Intake
from oppscore.crm.schema import DEAL
from oppscore.scoring.settings import ScoringSettings, WritebackSettings
from oppscore.simulation.crm import Simulation
from oppscore.stream.processor import Processor
from oppscore.stream.replay import replay
from oppscore.training.settings import QUICK
from oppscore.training.train import train
from tests.sources import encoders, registry
from tests.sources.harness import decode

CRM = Simulation(deals=80, days=80, seed=1)
HISTORY = encoders.history(CRM)


@cache
def model():
    past = Simulation(deals=600, seed=2)
    return train(past.schema, past.events(), QUICK)


def essence(score):
    score = orjson.loads(score)
    return score["status"], score.get("probability"), score["missing"]


def final_scores(schema, events):
    processor = Processor(schema, model(), ScoringSettings(), WritebackSettings())
    scores = replay(processor, map(Intake(schema).admit, events), CRM.now)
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
