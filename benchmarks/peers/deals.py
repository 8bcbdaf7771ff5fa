"""The peers' business logic, tuned for this one workload.

It does less than oppscore: it trusts events to be valid and in order, and so keeps no time for each
field. It keeps every deal's encoded row, and a patch re-encodes only the fields that it names.
"""

from datetime import date
from functools import cache

import numpy as np

TODAY = date(2026, 6, 1).toordinal()
AS_OF = "2026-06-01T00:00:00Z"


@cache
def days_ago(iso):
    return TODAY - date.fromisoformat(iso).toordinal()


@cache
def word_hash(word):
    digest = 0x811C9DC5
    for letter in word:
        digest = (digest ^ ord(letter)) * 0x01000193 & 0xFFFFFFFF
    return digest ^ digest >> 16


def merge(deal, event):
    """Apply an event to a deal's facts, derived ones too. Returns the facts that it set."""
    facts = event["fields"]
    if (stage := facts.get("Stage")) and stage != deal.get("Stage") and event["op"] == "patch":
        facts["Stage:days_in_stage"] = days_ago(event["time"][:10])
    elif stage and event["op"] == "upsert" and "Created" in facts:
        entered = days_ago(event["time"][:10])
        if abs(days_ago(facts["Created"]) - entered) <= 1:
            facts["Stage:days_in_stage"] = entered
    if close := facts.get("CloseDate"):
        pushed = close > deal.get("CloseDate", close)
        facts["CloseDate:pushes"] = deal.get("CloseDate:pushes", 0) + pushed
    if (amount := facts.get("Amount")) is not None:
        facts["Amount:changes"] = deal.get("Amount:changes", -1) + (amount != deal.get("Amount"))
        if first := deal.get("first_amount") or amount:
            deal["first_amount"], facts["Amount:growth"] = (
                first,
                round(100 * (amount - first) / first),
            )
    deal.update(facts)
    return facts


class Features:
    def __init__(self, layout):
        self._writers, self._cited = {}, {group: [] for group in layout.groups}
        for column in layout.columns:
            plain = column["measure"] in ("value", "age", "days_since", "days_left")
            name = column["field"] if plain else f"{column['field']}:{column['measure']}"
            self._writers[name] = _writer(column)
            self._cited[column["group"]].append((name, column["label"], column["kind"] == "text"))
        self._groups = [
            (
                group,
                self._cited[group][:2],
                any(c["group"] == group and c["table"] == "account" for c in layout.columns),
            )
            for group in layout.groups
        ]
        self.account_span = slice(
            min(c["start"] for c in layout.columns if c["table"] == "account"), None
        )

    def encode(self, row, facts):
        """`row` is a memoryview, whose items are the cheapest to set from Python."""
        writers = self._writers
        for name, value in facts.items():
            if write := writers.get(name):
                write(row, value)

    def score(self, id, deal, account, probability, impacts, order):
        """`order` lists the groups from the lowest impact up."""
        points = round(100 * probability)
        return {
            "opportunity_id": id,
            "status": "scored",
            "probability": probability,
            "score": points,
            "grade": "DCBAA"[points // 25],
            "positive": [
                self._driver(g, impacts[g], deal, account)
                for g in order[:-4:-1]
                if impacts[g] > 0.001
            ],
            "negative": [
                self._driver(g, impacts[g], deal, account) for g in order[:3] if impacts[g] < -0.001
            ],
            "missing": [] if account else ["account"],
            "model": "peer",
            "as_of": AS_OF,
        }

    def _driver(self, group, impact, deal, account):
        name, cited, of_account = self._groups[group]
        facts = account if of_account else deal
        parts = [
            label if text else f"{label}: {facts[f]}" for f, label, text in cited if f in facts
        ]
        return {"group": name, "impact": impact, "reason": "; ".join(parts)}


def _writer(column):
    start, end = column["start"], column["end"]
    blank = memoryview(np.array([1] + [0] * (end - start - 1), np.float32))
    codes = {category: start + 1 + code for code, category in enumerate(column["categories"])}
    sign = {"age": 1, "days_since": 1, "days_left": -1}.get(column["measure"])

    def number(row, value):
        row[start] = 1
        row[start + 1] = row[start + 2] = sign * days_ago(value) if sign else value

    def category(row, value):
        row[start:end] = blank
        row[codes[value]] = 1

    def text(row, value):
        row[start:end] = blank
        for word in value.lower().split():
            row[start + 1 + word_hash(word) % column["buckets"]] = 1

    return {"number": number, "category": category, "text": text}[column["kind"]]
