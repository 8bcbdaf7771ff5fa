"""Scores as JSON. Each distinct piece of text is made once, and a score is its pieces joined."""

from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Any, NamedTuple

import numpy as np
import orjson
from numpy.typing import NDArray

from oppscore.crm.arrays import Flags, Floats, Indexes
from oppscore.crm.categorical import Categorical
from oppscore.crm.notes import UNITS
from oppscore.features.builder import FeatureValues
from oppscore.features.columns import Column
from oppscore.scoring.drivers import Ranking
from oppscore.scoring.model import Model
from oppscore.scoring.settings import ScoringSettings
from oppscore.scoring.trend import NEW

Pieces = NDArray[np.object_]  # Of bytes.

_REMEMBERED = 50_000  # Pieces of one kind.
_DRIVER = 5  # Pieces: its group, its impact, a reason, and perhaps a joint and another.


def pieces(items: Iterable[bytes]) -> Pieces:
    return np.fromiter(items, object)


def numbers_json(numbers: Floats) -> list[bytes]:
    """NaN is null."""
    return orjson.dumps(numbers.tolist())[1:-1].split(b",")[: len(numbers)]


_TRENDS = pieces(b'"%b","positive":[' % t for t in (b"new", b"improving", b"steady", b"declining"))
_DECIMALS = pieces(numbers_json(np.arange(-UNITS, UNITS + 1) / UNITS))


def decimals(units: Indexes) -> Pieces:
    return _DECIMALS[units + UNITS]


class Cache(dict[Any, bytes]):
    """The piece for each key, made when it is first asked for."""

    def __init__(self, make: Callable[[Any], bytes]) -> None:
        self._make = make

    def __missing__(self, key: Any) -> bytes:
        if len(self) >= _REMEMBERED:
            self.clear()
        piece = self[key] = self._make(key)
        return piece

    def of(self, keys: list[Any]) -> Pieces:
        return np.fromiter(map(self.__getitem__, keys), object, len(keys))

    def of_flags(self, flags: Flags) -> Pieces:
        """A piece for each row of flags, whose key is those flags as bytes."""
        return self.of(np.ascontiguousarray(flags).view(f"V{flags.shape[1]}")[:, 0].tolist())


class Drafts(NamedTuple):
    """Scores that lack what only their publisher knows: the trend, the change and the cause."""

    ids: list[str]
    probabilities: Indexes  # In `UNITS`; 0 for a deal that is not open.
    news: Pieces  # A row for each. Its third place is left for an open deal's trend.
    rest: Pieces

    def bodies(self, trends: Indexes | int = NEW) -> list[bytes]:
        """Each score up to where it ceases to be news."""
        self.news[:, 2] = np.where(self.probabilities > 0, _TRENDS[np.atleast_1d(trends)], _NOTHING)
        return list(map(b"".join, self.news.tolist()))


_NOTHING = pieces([b""])


def finished(
    bodies: Iterable[bytes], rest: Pieces, now: datetime, changes: Pieces, causes: Pieces
) -> list[bytes]:
    as_of = b'"as_of":%b,"change":' % orjson.dumps(now, option=orjson.OPT_UTC_Z)
    parts = bodies, rest.tolist(), [as_of] * len(rest), changes.tolist(), causes.tolist()
    return list(map(b"".join, zip(*parts, strict=True)))


def cause(kind: str, **details: Any) -> bytes:
    return b',"cause":%b}' % orjson.dumps({"kind": kind, **details})


def points(probabilities: Indexes) -> Indexes:
    """Scores, from 0 to 100."""
    return np.rint(probabilities / UNITS * 100).astype(np.int64)


class ScoreWriter:
    def __init__(self, model: Model, settings: ScoringSettings, tables: list[str]) -> None:
        """`tables` are those in which a deal can lack a record."""
        self._model, self._settings, self._tables = model, settings, tables
        self._limit = min(settings.drivers, len(model.encoder.groups))
        self._openings, self._endings = Cache(self._opening), Cache(self._ending)
        self._impacts = Cache(lambda units: b'%b,"reason":"' % _DECIMALS[units + UNITS])
        self._phrases = [Cache(_quoted(column)) for column in model.card.columns]
        # By whether a driver comes before it on its side, then by group.
        groups = [b'{"group":%b,"impact":' % orjson.dumps(g) for g in model.encoder.groups]
        self._groups = np.array([pieces(groups), pieces(b'"},' + group for group in groups)])
        self._model_id = b'"model":%b,"amount":' % orjson.dumps(model.id)

    def blank(self, ids: list[str]) -> Drafts:
        news = np.full((len(ids), 8 + 2 * self._limit * _DRIVER), _NOTHING)
        news[:, 0] = pieces(b'{"opportunity_id":' + orjson.dumps(id) for id in ids)
        return Drafts(ids, np.zeros(len(ids), np.int64), news, np.full(len(ids), _NOTHING))

    def write_unscored(self, drafts: Drafts, places: Indexes, status: str, stale: Flags) -> None:
        nulls = dict.fromkeys(("probability", "score", "grade", "trend"))
        keys: dict[str, Any] = {
            "status": status,
            **nulls,
            "positive": [],
            "negative": [],
            "missing": [],
        }
        both = [b",%b," % orjson.dumps(keys | {"stale": it})[1:-1] for it in (False, True)]
        drafts.news[places, 1] = pieces(both)[stale * 1]
        # A new model has nothing to add about a closed deal.
        drafts.rest[places] = pieces([self._model_id + b"null,"])

    def write_scored(
        self,
        drafts: Drafts,
        places: Indexes,
        ranking: Ranking,
        features: FeatureValues,
        flags: Flags,
        amounts: Floats,
    ) -> None:
        """A row of `flags` says which tables the deal lacks, and last whether it is stale."""
        units = np.rint(ranking.probabilities * UNITS).clip(1, UNITS - 1).astype(np.int64)
        news, width = drafts.news, self._limit * _DRIVER
        drafts.probabilities[places] = units
        news[places, 1] = self._openings.of(units.tolist())
        counts = np.diff(ranking.bounds)
        side = np.repeat(np.arange(len(counts)), counts)
        rank = np.arange(len(side)) - ranking.bounds[side]
        deal, group, one, two = ranking.drivers
        flat = news.reshape(-1)
        at = places[deal] * news.shape[1] + 3 + side % 2 * (width + 1) + rank * _DRIVER
        flat[at] = self._groups[np.minimum(rank, 1), group]
        flat[at + 1] = self._impacts.of(np.rint(ranking.impacts * UNITS).astype(int).tolist())
        second = two >= 0
        flat[at[second] + 3] = pieces([b"; "])
        cited = np.append(at + 2, at[second] + 4), np.append(one, two[second])
        self._cite(flat, *cited, np.append(deal, deal[second]), features)
        news[places, 3 + width] = _BETWEEN[np.minimum(counts[::2], 1)]
        news[places, -4] = self._endings.of_flags(np.column_stack([flags, counts[1::2] > 0]))
        news[places, -3] = pieces(numbers_json(amounts))
        news[places, -1] = pieces([b","])

    def write_advice(self, drafts: Drafts, place: int, advice: list[dict[str, Any]]) -> None:
        drafts.news[place, -2] = b',"recommendations":' + orjson.dumps(advice)

    def _cite(
        self, flat: Pieces, at: Indexes, columns: Indexes, deals: Indexes, features: FeatureValues
    ) -> None:
        order = np.argsort(columns.astype(np.int16), kind="stable")
        at, deals, start = at[order], deals[order], 0
        for column, count in enumerate(np.bincount(columns).tolist()):
            if count:
                own, values = slice(start, start := start + count), features[column]
                if self._model.card.columns[column].kind == "text":
                    keys = [None]
                elif isinstance(values, Categorical):
                    keys = values.cells(deals[own])
                else:
                    keys = values[deals[own]].tolist()
                flat[at[own]] = self._phrases[column].of(keys)

    def _opening(self, units: int) -> bytes:
        score = round(units / UNITS * 100)
        grade = "DCBA"[sum(score >= lowest for lowest in self._settings.grades)]
        keys = {"status": "scored", "probability": units / UNITS, "score": score, "grade": grade}
        return b',%b,"trend":' % orjson.dumps(keys)[1:-1]

    def _ending(self, flags: bytes) -> bytes:
        *lacks, stale, has_negative = flags
        missing = [table for table, lacking in zip(self._tables, lacks, strict=True) if lacking]
        keys = orjson.dumps({"missing": missing, "stale": bool(stale)})[1:-1]
        return b"%b],%b,%b" % (b'"}' * has_negative, keys, self._model_id)


_BETWEEN = pieces([b'],"negative":[', b'"}],"negative":['])


def _quoted(column: Column) -> Callable[[Any], bytes]:
    return lambda value: orjson.dumps(column.phrase(value))[1:-1]
