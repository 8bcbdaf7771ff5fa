"""The kernel against the literal method: reset the group, and ask XGBoost."""

import numpy as np
import orjson
import pytest
import xgboost
from hypothesis import given, settings
from hypothesis import strategies as st

from oppscore.crm.categorical import Categorical
from oppscore.features.columns import Column
from oppscore.features.encoder import Encoder
from oppscore.scoring.kernel import Kernel
from oppscore.scoring.trees import Trees

COLUMNS = [
    Column(table="opportunity", field=field, measure="value", kind=kind, group=group, label=field)
    for field, kind, group in [
        ("amount", "number", "money"),
        ("source", "category", "origin"),
        ("discount", "number", "money"),
        ("tags", "list", "origin"),
        ("notes", "text", "notes"),
        ("visits", "number", "visits"),
    ]
]
WORDS = ["budget", "signed", "stalled", "legal", "über", "予算"]


def columnar(lists):
    return [
        np.array(values, float) if column.kind == "number" else Categorical.of(values)
        for column, values in zip(COLUMNS, lists, strict=True)
    ]


def history(random, size):
    def sometimes(values):
        return [None if random.random() < 0.2 else value for value in values]

    values = [
        sometimes(random.normal(0, 1000, size).tolist()),
        sometimes(random.choice(list("abcdefgh"), size, p=[0.166] * 6 + [0.002] * 2).tolist()),
        sometimes(random.integers(-2, 3, size).astype(float).tolist()),
        sometimes([tuple(sorted(set(random.choice(list("xyz"), 2)))) for _ in range(size)]),
        sometimes([" ".join(random.choice(WORDS, 2)) for _ in range(size)]),
        sometimes(random.poisson(2, size).astype(float).tolist()),
    ]
    return values, random.random(size) < [0.7 if (a or 0) > 0 else 0.3 for a in values[0]]


@pytest.fixture(scope="module", params=[(1, 3), (4, 40), (6, 33), (6, 0)], ids=str)
def fitted(request):
    depth, rounds = request.param
    values, won = history(np.random.default_rng(depth), 3000)
    encoder = Encoder.fit(COLUMNS, columnar(values), min_count=8, buckets=16)
    data = xgboost.DMatrix(encoder.matrix(encoder.encode(columnar(values), len(won))), won)
    parameters = {"objective": "binary:logistic", "max_depth": depth, "min_child_weight": 0}
    booster = xgboost.train(parameters | {"base_score": 0.4, "nthread": 1}, data, rounds)
    saved = bytes(booster.save_raw("json"))
    trees = orjson.loads(saved)["learner"]["gradient_booster"]["model"]["trees"]
    thresholds = [0.0] + [value for tree in trees for value in tree["split_conditions"]]
    return encoder, booster, Kernel(Trees.parse(saved), encoder), thresholds


def deals(thresholds):
    exact = st.sampled_from(thresholds).map(np.float32)
    just_below = exact.map(lambda value: np.nextafter(value, np.float32(-np.inf)))
    number = st.none() | (exact | just_below).map(float) | st.floats(-1e9, 1e9)
    deal = st.tuples(
        number,
        st.none() | st.sampled_from([*"abcdefgh", "A", "never seen"]),
        number,
        st.none() | st.lists(st.sampled_from("xyzw"), min_size=1).map(tuple),
        st.none() | st.lists(st.sampled_from(WORDS)).map(" ".join) | st.text(max_size=9),
        number,
    )
    return st.lists(deal, min_size=1, max_size=12).map(
        lambda rows: list(map(list, zip(*rows, strict=True)))
    )


@given(st.data())
@settings(max_examples=60)
def test_score_and_every_impact_equal_the_literal_method(fitted, data):
    encoder, booster, kernel, thresholds = fitted
    values = data.draw(deals(thresholds))
    size = len(values[0])
    margins = kernel.margins(encoder.encode(columnar(values), size))

    for place, group in enumerate([*encoder.groups, None]):
        reset = [
            [None] * size if c.group == group else v for c, v in zip(COLUMNS, values, strict=True)
        ]
        literal = booster.inplace_predict(encoder.matrix(encoder.encode(columnar(reset), size)))
        np.testing.assert_allclose(1 / (1 + np.exp(-margins[:, place])), literal, atol=1e-6, rtol=0)


@given(st.data())
@settings(max_examples=25)
def test_batch_size_never_changes_a_score(fitted, data):
    encoder, _, kernel, thresholds = fitted
    values = data.draw(deals(thresholds))
    together = kernel.margins(encoder.encode(columnar(values), len(values[0])))

    for deal, margins in enumerate(together):
        alone = kernel.margins(encoder.encode(columnar([values[deal]] for values in values), 1))
        assert alone[0].tolist() == margins.tolist()


def test_a_tree_too_wide_for_a_mask_is_refused():
    random = np.random.default_rng(0)
    data = xgboost.DMatrix(random.random((4000, 4)), random.random(4000) < 0.5)
    parameters = {"objective": "binary:logistic", "max_depth": 14, "min_child_weight": 0}
    booster = xgboost.train(parameters, data, 1)

    with pytest.raises(ValueError, match="more than 64 leaves"):
        Trees.parse(bytes(booster.save_raw("json")))
