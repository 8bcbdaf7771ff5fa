"""The columns, against lists of dicts."""

from datetime import date

import numpy as np
import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from oppscore.app import attention
from oppscore.app.pipeline import Pipeline
from oppscore.app.query import Query

IDS = st.sampled_from("abcdefghij")
DEALS = st.fixed_dictionaries(
    {
        "status": st.sampled_from(["scored"] * 4 + ["won", None]),
        "probability": st.sampled_from([0.1, 0.5, 0.9]),
        "amount": st.sampled_from([None, -5, 0, 10, 20]),
        "name": st.sampled_from(["", "Acme renewal", "acorn", "Straße", "Zed"]),
        "account": st.sampled_from(["", "Acme", "Bolt"]),
        "owner": st.sampled_from(["", "Ana", "ben"]),
        "close_date": st.sampled_from([None, 1, 2, 3]),
    }
)
QUERIES = st.builds(
    Query,
    q=st.sampled_from(["", "", "AC", "bolt renew", "strasse", "j"]),
    owner=st.sampled_from(["", "", "Ana", "nobody"]),
    close_to=st.sampled_from([None, date(1970, 1, 3)]),
    sort=st.sampled_from(["name", "owner", "amount", "close_date"]),
    order=st.sampled_from(["asc", "desc"]),
)


def passes(id, deal, query):
    text = f"{deal['name']} {deal['account']}".casefold()
    return (
        deal["status"] == "scored"
        and (id == query.q or all(word in text for word in (query.q or "").casefold().split()))
        and query.owner in (None, deal["owner"])
        and (not query.close_to or (deal["close_date"] or 9) <= 2)
    )


@settings(max_examples=60)
@given(st.lists(st.tuples(st.dictionaries(IDS, DEALS), QUERIES), max_size=4), st.integers(1, 4))
def test_pages_hold_each_chosen_deal_once_and_in_order(steps, size):
    pipeline, known = Pipeline(0, 3), {}
    for batch, query in steps:
        known |= batch
        ids = pipeline.publish({id: it["status"] and orjson.dumps(it) for id, it in batch.items()})
        names = "name", "account", "owner", "close_date"
        pipeline.describe(ids, {name: [batch[id][name] for id in ids] for name in names})

        wanted = {id: deal for id, deal in known.items() if passes(id, deal, query)}
        chosen = pipeline.select(query)
        pages = (chosen.between(at, at + size) for at in range(0, 12, size))
        shown = [deal.id for page in pages for deal in pipeline.deals(page)]
        assert sorted(shown) == sorted(wanted)
        keys = [known[id][query.sort] for id in shown]
        filled = [key for key in keys if key not in ("", None)]
        fold = str.casefold if query.sort in ("name", "owner") else None
        assert keys[: len(filled)] == sorted(filled, key=fold, reverse=query.order == "desc")
        assert pipeline.totals(chosen.slots).amount == sum(
            it["amount"] or 0 for it in wanted.values()
        )


def test_a_deal_is_at_risk_if_it_is_counted_on_doubted_and_alive():
    nan = np.nan
    cases = [  # The probability, the seller's, quiet days, days to live, and its weight.
        (0.3, 0.8, 50, 10, 500),
        (0.05, 0.8, 2, 10, 750),
        (0.05, 0.8, 50, 10, nan),
        (0.05, 0.8, 2, -1, nan),
        (0.7, 0.8, 2, 10, nan),
        (0.1, 0.4, 2, 10, nan),
        (0.2, nan, nan, nan, 300),
    ]
    chance, sellers, quiet, left, weights = np.array(cases).T
    has_life = attention.shows_life(quiet, left)
    found = attention.at_risk(chance, chance * 0 + 1000, chance * 0, sellers, has_life)
    np.testing.assert_allclose(found, weights)


def test_quiet_days_are_whole_numbers_as_the_schema_says():
    pipeline = Pipeline(9, 3)
    ids = pipeline.publish(dict.fromkeys("abc", b'{"status": "scored"}'))
    pipeline.describe(ids, {"touched": [9, 7, None]})
    assert orjson.dumps([pipeline.deal(id).quiet_days for id in ids]) == b"[0,2,null]"


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ([0.2, 0.9, 1, 80, 0], [0.2, 0.9, 1, 0.8, 0]),
        ([20, 90, 1, 100, 0], [0.2, 0.9, 0.01, 1, 0]),
        ([20, 90, 750, -5, None], [0.2, 0.9, None, None, None]),
    ],
)
def test_one_odd_seller_probability_changes_no_other(given, shown):
    pipeline, ids = Pipeline(0, 3), list("abcde")
    pipeline.publish(dict.fromkeys(ids, b'{"status": "scored", "probability": 0.5}'))
    for id, value in zip(ids, given, strict=True):
        pipeline.describe([id], {"sellers": [value]})
    assert [pipeline.deal(id).seller_probability for id in ids] == shown
