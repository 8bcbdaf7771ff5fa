"""Scores as JSON. Each distinct piece of text is made once, and a score is its pieces joined."""

from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Any

import numpy as np
import orjson

from oppscore.crm.arrays import Flags, Floats, Indexes, Packed, factorize
from oppscore.crm.categorical import Categorical
from oppscore.crm.notes import UNITS
from oppscore.features.builder import FeatureValues
from oppscore.features.columns import Column
from oppscore.scoring.drivers import Ranking
from oppscore.scoring.model import Model
from oppscore.scoring.settings import ScoringSettings
from oppscore.scoring.trend import NEW

_REMEMBERED = 50_000  # Pieces of one kind.
_DRIVER = 5  # Pieces: its group, its impact, a reason, and perhaps a joint and another.
_ID, _OPENING, _TREND, _FIRST_DRIVER = range(4)  # Places in a score's row of pieces.
_ENDING, _AMOUNT, _ADVICE, _COMMA = range(-4, 0)
_TRENDS = [b'"%b","positive":[' % it for it in (b"new", b"improving", b"steady", b"declining")]
_BETWEEN = [b'],"negative":[', b'"}],"negative":[']


def each_as_json(numbers: Floats) -> list[bytes]:
    """NaN is null."""
    return orjson.dumps(numbers.tolist())[1:-1].split(b",")[: len(numbers)]


class Cache(dict[Any, bytes]):
    """The piece for each key, made when it is first asked for."""

    def __init__(self, make: Callable[[Any], bytes]) -> None:
        self._make = make

    def __missing__(self, key: Any) -> bytes:
        if len(self) >= _REMEMBERED:
            self.clear()
        piece = self[key] = self._make(key)
        return piece

    def of(self, keys: Iterable[Any]) -> list[bytes]:
        return list(map(self.__getitem__, keys))

    def of_flags(self, flags: Flags) -> list[bytes]:
        """A piece for each row of flags, whose key is those flags as bytes."""
        return self.of(np.ascontiguousarray(flags).view(f"V{flags.shape[1]}")[:, 0].tolist())


class Drafts:
    """Scores that lack what only their publisher knows: the trend, the change and the cause."""

    def __init__(self, ids: list[str], width: int) -> None:
        self.ids = ids
        self.probabilities = np.zeros(len(ids), np.int64)  # In `UNITS`; 0 unless the deal is open.
        self.rows = np.zeros((len(ids), width), np.int64)  # The numbers of each score's pieces.
        self.unscored_ending = b""  # What follows the news, for a deal that is not open.
        self._pieces = [b""]

    def add(self, pieces: list[bytes]) -> int:
        """Returns the number of the first."""
        self._pieces += pieces
        return len(self._pieces) - len(pieces)

    def add_distinct(self, numbers: Floats, make: Callable[[list[float]], list[bytes]]) -> Indexes:
        """The piece of each number. None may be NaN."""
        distinct, places = factorize(numbers)
        return places + (self.add(make(distinct[1:].tolist())) - 1)

    def bodies(self, trends: Indexes | int = NEW) -> list[bytes]:
        """Each score up to where it ceases to be news."""
        self.rows[:, _TREND] = (self.add(_TRENDS) + trends) * (self.probabilities > 0)
        text, bounds = Packed.of_bytes(self._pieces).take(self.rows.reshape(-1))
        return Packed(text, bounds[:: self.rows.shape[1]]).to_bytes()

    def finish(
        self, bodies: list[bytes], now: datetime, changes: Floats, causes: list[bytes]
    ) -> list[bytes]:
        as_of = b'"as_of":%b,"change":' % orjson.dumps(now, option=orjson.OPT_UTC_Z)
        joints = map(
            (as_of, self.unscored_ending + as_of).__getitem__, (self.probabilities == 0).tolist()
        )
        return list(map(b"".join, zip(bodies, joints, each_as_json(changes), causes, strict=True)))


def cause(kind: str, **details: Any) -> bytes:
    return b',"cause":%b}' % orjson.dumps({"kind": kind, **details})


def points(probabilities: Indexes) -> Indexes:
    """Scores, from 0 to 100."""
    return np.rint(probabilities / UNITS * 100).astype(np.int64)


class ScoreWriter:
    def __init__(self, model: Model, settings: ScoringSettings, tables: list[str]) -> None:
        """`tables` are those in which a deal can lack a record."""
        self._model, self._settings, self._tables = model, settings, tables
        self._side = _DRIVER * min(settings.drivers, len(model.encoder.groups))
        self._openings, self._endings = Cache(self._opening), Cache(self._ending)
        self._impacts = Cache(lambda impact: b'%b,"reason":"' % orjson.dumps(impact))
        self._phrases = [Cache(_quoted(column)) for column in model.card.columns]
        # First on its side, then after another driver.
        groups = [b'{"group":%b,"impact":' % orjson.dumps(group) for group in model.encoder.groups]
        self._groups = groups + [b'"},' + group for group in groups]
        self._model_id = b'"model":%b,"amount":' % orjson.dumps(model.id)

    def blank(self, ids: list[str]) -> Drafts:
        drafts = Drafts(ids, _FIRST_DRIVER + 2 * self._side + 1 - _ENDING)
        openings = [b'{"opportunity_id":' + id for id in map(orjson.dumps, ids)]
        drafts.rows[:, _ID] = drafts.add(openings) + np.arange(len(ids))
        # A new model has nothing to add about a closed deal.
        drafts.unscored_ending = self._model_id + b"null,"
        return drafts

    def write_unscored(self, drafts: Drafts, places: Indexes, status: str, stale: Flags) -> None:
        nulls = dict.fromkeys(("probability", "score", "grade", "trend"))
        keys: dict[str, Any] = {"status": status, **nulls}
        keys |= {"positive": [], "negative": [], "missing": []}
        both = [b",%b," % orjson.dumps(keys | {"stale": it})[1:-1] for it in (False, True)]
        drafts.rows[places, _OPENING] = drafts.add(both) + stale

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
        units = np.rint(ranking.probabilities * UNITS).clip(1, UNITS - 1)
        rows, each, counts = drafts.rows, np.arange(len(places)), np.diff(ranking.bounds)
        drafts.probabilities[places] = units
        rows[places, _OPENING] = drafts.add_distinct(units, self._openings.of)
        self._write_drivers(drafts, places, ranking, features)
        rows[places, _FIRST_DRIVER + self._side] = drafts.add(_BETWEEN) + (counts[::2] > 0)
        endings = self._endings.of_flags(np.column_stack([flags, counts[1::2] > 0]))
        rows[places, _ENDING] = drafts.add(endings) + each
        rows[places, _AMOUNT] = drafts.add(each_as_json(amounts)) + each
        rows[places, _COMMA] = drafts.add([b","])

    def write_advice(self, drafts: Drafts, place: int, advice: list[dict[str, Any]]) -> None:
        drafts.rows[place, _ADVICE] = drafts.add([b',"recommendations":' + orjson.dumps(advice)])

    def _write_drivers(
        self, drafts: Drafts, places: Indexes, ranking: Ranking, features: FeatureValues
    ) -> None:
        side = np.repeat(np.arange(len(ranking.bounds) - 1), np.diff(ranking.bounds))
        rank, (deal, group, one, two) = np.arange(len(side)) - ranking.bounds[side], ranking.drivers
        flat, second = drafts.rows.reshape(-1), np.flatnonzero(two >= 0)
        at = places[deal] * drafts.rows.shape[1] + (side & 1) * (self._side + 1)
        at += _FIRST_DRIVER + rank * _DRIVER
        flat[at] = drafts.add(self._groups) + group + (rank > 0) * (len(self._groups) // 2)
        flat[at + 1] = drafts.add_distinct(ranking.impacts, self._impacts.of)
        flat[at[second] + 3] = drafts.add([b"; "])
        cited = np.append(one, two[second]), np.append(deal, deal[second])
        flat[np.append(at + 2, at[second] + 4)] = self._reasons(drafts, *cited, features)

    def _reasons(
        self, drafts: Drafts, columns: Indexes, deals: Indexes, features: FeatureValues
    ) -> Indexes:
        """The piece that words each deal's value in a column."""
        order = np.argsort(columns.astype(np.int16), kind="stable")
        deals, pieces, start = deals[order], np.empty(len(order), np.int64), 0
        for column, count in enumerate(np.bincount(columns).tolist()):
            if not count:
                continue
            own, values = slice(start, start := start + count), features[column]
            phrases = self._phrases[column]
            if self._model.card.columns[column].kind == "text":
                pieces[own] = drafts.add([phrases[None]])
            elif not isinstance(values, Categorical):
                pieces[own] = drafts.add_distinct(values[deals[own]], phrases.of)
            else:
                values = values[deals[own]].trimmed()
                pieces[own] = drafts.add(phrases.of(values.values)) + values.codes.astype(np.int64)
        pieces[order] = pieces.copy()
        return pieces

    def _opening(self, units: float) -> bytes:
        score = round(units / UNITS * 100)
        grade = "DCBA"[sum(score >= lowest for lowest in self._settings.grades)]
        keys = {"status": "scored", "probability": units / UNITS, "score": score, "grade": grade}
        return b',%b,"trend":' % orjson.dumps(keys)[1:-1]

    def _ending(self, flags: bytes) -> bytes:
        *lacks, stale, has_negative = flags
        missing = [table for table, lacking in zip(self._tables, lacks, strict=True) if lacking]
        keys = orjson.dumps({"missing": missing, "stale": bool(stale)})[1:-1]
        return b"%b],%b,%b" % (b'"}' * has_negative, keys, self._model_id)


def _quoted(column: Column) -> Callable[[Any], bytes]:
    """An unknown value is never cited."""
    is_text = column.kind == "text"
    return lambda v: orjson.dumps(column.phrase(v))[1:-1] if is_text or v is not None else b""
