import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from oppscore.crm.categorical import Categorical
from oppscore.features.columns import Column
from oppscore.features.encoder import Encoder
from oppscore.features.text import hashed_words


def encoded(kind, seen, *values):
    """Each value's stored entries, as {feature: value}. Feature 0 says that it is known."""
    column = Column(
        table="opportunity", field="x", measure="value", kind=kind, group="x", label="X"
    )
    held = (lambda it: np.array(it, float)) if kind == "number" else Categorical.of
    encoder = Encoder.fit([column], [held(seen)], min_count=2)
    matrix = encoder.matrix(encoder.encode([held(values)], len(values)))
    return [dict(zip(row.indices.tolist(), row.data.tolist(), strict=True)) for row in matrix]


def test_a_missing_quantity_is_zero_and_a_real_zero_is_known():
    assert encoded("number", [1.0], None, 0.0, -2.5) == [{}, {0: 1, 1: 0}, {0: 1, 1: -2.5}]


def test_rare_and_unseen_categories_share_a_feature_and_missing_is_apart():
    seen = ["Web", "web", "rare", "rarer"]
    other = {0: 1, 2: 1}
    assert encoded("category", seen, "WEB", "rare", "new", None) == [{0: 1, 1: 1}, other, other, {}]


def test_an_unseen_category_is_missing_where_training_saw_no_rare_one():
    assert encoded("category", ["Web", "Web"], "new") == [{}]


def test_a_list_sets_a_feature_for_each_item():
    assert encoded("list", [("a", "b")] * 2, ("a", "b"), ("b", "new")) == [
        {0: 1, 1: 1, 2: 1},
        {0: 1, 2: 1},
    ]


def test_the_hash_is_the_one_that_stored_models_were_trained_with():
    fnv1a_of_foobar = 0xBF9CF968
    counts, buckets = hashed_words(["Foobar, “FOOBAR”!", None, "予算"], 1024)
    assert counts.tolist() == [1, 0, 2]
    assert buckets[0] == (fnv1a_of_foobar ^ fnv1a_of_foobar >> 16) % 1024


@given(st.lists(st.none() | st.text(max_size=20), max_size=6))
def test_a_text_s_words_do_not_depend_on_its_neighbours(texts):
    counts, buckets = hashed_words(texts, 64)
    alone = [hashed_words([text], 64)[1].tolist() for text in texts]
    assert counts.tolist() == list(map(len, alone))
    assert buckets.tolist() == [bucket for words in alone for bucket in words]
