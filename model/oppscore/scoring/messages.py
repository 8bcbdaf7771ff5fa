"""Scores as JSON. Each distinct piece of text is made once, and a score is its pieces joined."""

from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Any

import numpy as np
import orjson

from oppscore.crm.arrays import Bytes, Flags, Floats, Indexes, Packed, copy, factorize
from oppscore.crm.categorical import Categorical
from oppscore.crm.compiled import compiled
from oppscore.crm.notes import UNITS
from oppscore.features.builder import FeatureValues
from oppscore.features.columns import Column
from oppscore.features.labels import row_label
from oppscore.scoring.drivers import Ranking
from oppscore.scoring.model import Model
from oppscore.scoring.settings import ScoringSettings

_REMEMBERED = 50_000  # Pieces of one kind.
# Places in a score's row of pieces. Each side's drivers follow the trend.
_START, _ID, _STATUS, _PROBABILITY, _GRADE, _TREND, _FIRST_DRIVER = range(7)
_ENDING, _AMOUNT, _ADVICE, _AS_OF, _CHANGE, _CAUSE = range(-6, 0)
# Places in a driver. A second reason, and the joint before it, are often left out.
_GROUP, _IMPACT, _KEY, _REASON, _JOINT, _SECOND_REASON, _DRIVER = range(7)
_TRENDS = [b'"%b","positive":[' % it for it in (b"new", b"improving", b"steady", b"declining")]
NO_CAUSE = b',"cause":null}'
_BETWEEN = [b'],"negative":[', b'"}],"negative":[']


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
        self.features: FeatureValues = ()  # Of the deals that were open when it was made.
        self._text = bytearray()
        self._ends, self._sizes = (
            [np.zeros(1, np.int64)],
            [np.zeros(1, np.int64)],
        )  # Piece 0 is empty.
        self._count = 1

    def add(self, pieces: list[bytes]) -> int:
        """Returns the number of the first."""
        sizes = np.fromiter(map(len, pieces), np.int64, len(pieces))
        return self._add(b"".join(pieces), sizes.cumsum(), sizes)

    def add_json(self, values: Floats | list[str]) -> Indexes:
        """A piece for each value. Indented, the JSON of a list has each on a line of its own."""
        text = orjson.dumps(values, option=orjson.OPT_INDENT_2 | orjson.OPT_SERIALIZE_NUMPY)
        lines = np.flatnonzero(np.frombuffer(text, np.uint8) == ord("\n"))
        ends = lines[1:] - len(",")
        ends[-1:] += len(",")
        return self._add(text, ends, ends - lines[:-1] - len("\n  ")) + np.arange(len(values))

    def _add(self, text: bytes, ends: Indexes, sizes: Indexes) -> int:
        self._ends.append(ends + len(self._text))
        self._sizes.append(sizes)
        self._text += text
        self._count += len(ends)
        return self._count - len(ends)

    def finish(
        self, trends: Indexes | int, times: list[datetime], changes: Floats, causes: list[bytes]
    ) -> tuple[list[bytes], Indexes]:
        """Each score, and the size of its part that is news. One time can stand for all."""
        rows, scored = self.rows, self.probabilities > 0
        as_of = [
            b'"as_of":%b,"change":' % orjson.dumps(it, option=orjson.OPT_UTC_Z) for it in times
        ]
        first = self.add([self.unscored_ending + it for it in as_of] + as_of)
        rows[:, _TREND] = (self.add(_TRENDS) + trends) * scored
        rows[:, _AS_OF] = first + scored * len(times) + np.arange(len(times))
        rows[:, _CHANGE] = self.add_json(changes)
        rows[:, _CAUSE] = self.add(causes) + np.arange(len(rows))
        text, sizes = np.frombuffer(self._text, np.uint8), np.concatenate(self._sizes)
        scores = Packed(*_join(text, np.concatenate(self._ends) - sizes, sizes, rows))
        return scores.to_bytes(), scores.sizes - sizes[rows[:, _AS_OF:]].sum(axis=1)


@compiled
def _join(text: Bytes, starts: Indexes, sizes: Indexes, rows: Indexes) -> tuple[Bytes, Indexes]:
    bounds = np.zeros(len(rows) + 1, np.int64)
    for score, row in enumerate(rows):
        bounds[score + 1] = bounds[score]
        for piece in row:
            bounds[score + 1] += sizes[piece]
    joined, end = np.empty(bounds[-1], np.uint8), 0
    for row in rows:
        for piece in row:
            copy(text, starts[piece], joined, end, sizes[piece])
            end += sizes[piece]
    return joined, bounds


def cause(kind: str, **details: Any) -> bytes:
    return b',"cause":%b}' % orjson.dumps({"kind": kind, **details})


def units(probabilities: Floats) -> Indexes:
    return np.rint(probabilities * UNITS).clip(1, UNITS - 1).astype(np.int64)


def points(probabilities: Indexes) -> Indexes:
    """Scores, from 0 to 100."""
    return np.rint(probabilities / UNITS * 100).astype(np.int64)


class ScoreWriter:
    def __init__(self, model: Model, settings: ScoringSettings, tables: list[str]) -> None:
        """`tables` are those in which a deal can lack a record."""
        self._model, self._settings, self._tables = model, settings, tables
        self._side = _DRIVER * min(settings.drivers, len(model.encoder.groups))
        self._grades, self._endings = list(map(self._grade, range(101))), Cache(self._ending)
        self._phrases = [Cache(_quoted(column)) for column in model.card.columns]
        self._dated = {
            place: Cache(_dated(column))
            for place, column in enumerate(model.card.columns)
            if settings.dates and column.counts_days
        }
        self._whole_groups = [
            orjson.dumps(f"{row_label(it)}, all in all")[1:-1] for it in model.encoder.groups
        ]
        # First on its side, then after another driver.
        groups = [b'{"group":%b,"impact":' % orjson.dumps(group) for group in model.encoder.groups]
        self._groups = groups + [b'"},' + group for group in groups]
        self._model_id = b'"model":%b,"amount":' % orjson.dumps(model.id)

    def blank(self, ids: list[str]) -> Drafts:
        drafts = Drafts(ids, _FIRST_DRIVER + 2 * self._side + 1 - _ENDING)
        drafts.rows[:, _START] = drafts.add([b'{"opportunity_id":'])
        drafts.rows[:, _ID] = drafts.add_json(ids)
        # A new model has nothing to add about a closed deal.
        drafts.unscored_ending = self._model_id + b"null,"
        return drafts

    def write_unscored(self, drafts: Drafts, places: Indexes, status: str, stale: Flags) -> None:
        nulls = dict.fromkeys(("probability", "score", "grade", "trend"))
        keys: dict[str, Any] = {"status": status, **nulls}
        keys |= {"positive": [], "negative": [], "missing": []}
        both = [b",%b," % orjson.dumps(keys | {"stale": it})[1:-1] for it in (False, True)]
        drafts.rows[places, _STATUS] = drafts.add(both) + stale

    def write_scored(
        self,
        drafts: Drafts,
        places: Indexes,
        ranking: Ranking,
        features: FeatureValues,
        today: Floats,
        flags: Flags,
        amounts: Floats,
    ) -> None:
        """A row of `flags` says which tables the deal lacks, and last whether it is stale."""
        rows, each, counts = drafts.rows, np.arange(len(places)), np.diff(ranking.bounds)
        drafts.probabilities[places] = rounded = units(ranking.probabilities)
        rows[places, _STATUS] = drafts.add([b',"status":"scored","probability":'])
        rows[places, _PROBABILITY] = drafts.add_json(rounded / UNITS)
        rows[places, _GRADE] = drafts.add(self._grades) + points(drafts.probabilities[places])
        self._write_drivers(drafts, places, ranking, features, today)
        rows[places, _FIRST_DRIVER + self._side] = drafts.add(_BETWEEN) + (counts[::2] > 0)
        endings = self._endings.of_flags(np.column_stack([flags, counts[1::2] > 0]))
        rows[places, _ENDING] = drafts.add(endings) + each
        rows[places, _AMOUNT] = drafts.add_json(np.ascontiguousarray(amounts))
        rows[places, _ADVICE] = drafts.add([b","])

    def write_unknown_stage(self, drafts: Drafts, places: Indexes, stage: str) -> None:
        keys = b',"status":"scored","unknown_stage":%b,"probability":' % orjson.dumps(stage)
        drafts.rows[places, _STATUS] = drafts.add([keys])

    def write_advice(self, drafts: Drafts, place: int, advice: list[dict[str, Any]]) -> None:
        drafts.rows[place, _ADVICE] = drafts.add([b',"recommendations":%b,' % orjson.dumps(advice)])

    def _write_drivers(
        self,
        drafts: Drafts,
        places: Indexes,
        ranking: Ranking,
        features: FeatureValues,
        today: Floats,
    ) -> None:
        side = np.repeat(np.arange(len(ranking.bounds) - 1), np.diff(ranking.bounds))
        rank, (deal, group, one, two) = np.arange(len(side)) - ranking.bounds[side], ranking.drivers
        flat, second = drafts.rows.reshape(-1), np.flatnonzero(two >= 0)
        at = places[deal] * drafts.rows.shape[1] + (side & 1) * (self._side + 1)
        at += _FIRST_DRIVER + rank * _DRIVER
        flat[at + _GROUP] = drafts.add(self._groups) + group + (rank > 0) * (len(self._groups) // 2)
        flat[at + _IMPACT] = drafts.add_json(ranking.impacts)
        flat[at + _KEY] = drafts.add([b',"reason":"'])
        flat[at[second] + _JOINT] = drafts.add([b"; "])
        flat[at + _REASON], first = drafts.add(self._whole_groups) + group, np.flatnonzero(one >= 0)
        cited = np.append(one[first], two[second]), deal[np.append(first, second)]
        flat[np.append(at[first] + _REASON, at[second] + _SECOND_REASON)] = self._reasons(
            drafts, *cited, features, today
        )

    def _reasons(
        self,
        drafts: Drafts,
        columns: Indexes,
        deals: Indexes,
        features: FeatureValues,
        today: Floats,
    ) -> Indexes:
        """The piece that words each deal's value in a column."""
        order = np.argsort(columns.astype(np.int16), kind="stable")
        deals, places, start = deals[order], np.empty(len(order), np.int64), 0
        texts: list[bytes] = []
        for column, count in enumerate(np.bincount(columns).tolist()):
            if count:
                own = slice(start, start := start + count)
                phrases, codes = self._phrases_of(column, features[column], deals[own], today)
                places[own] = codes
                places[own] += len(texts)
                texts += phrases
        places[order] = places + drafts.add(texts)
        return places

    def _phrases_of(
        self, column: int, values: Floats | Categorical, deals: Indexes, today: Floats
    ) -> tuple[list[bytes], Any]:
        """A column's distinct phrases for these deals, and each deal's place among them."""
        phrases = self._phrases[column]
        if self._model.card.columns[column].kind == "text":
            return [phrases[None]], 0
        if isinstance(values, Categorical):
            values = values[deals].trimmed()
            return phrases.of(values.values), values.codes
        if column in self._dated:
            days = zip(values[deals].tolist(), today[deals].tolist(), strict=True)
            return self._dated[column].of(days), np.arange(len(deals))
        distinct, codes = factorize(values[deals])
        return phrases.of(distinct[1:].tolist()), codes - 1

    def _grade(self, score: int) -> bytes:
        grade = ord(self._settings.grade(score))
        return b',"score":%d,"grade":"%c","trend":' % (score, grade)

    def _ending(self, flags: bytes) -> bytes:
        *lacks, stale, has_negative = flags
        missing = [table for table, lacking in zip(self._tables, lacks, strict=True) if lacking]
        keys = orjson.dumps({"missing": missing, "stale": bool(stale)})[1:-1]
        return b"%b],%b,%b" % (b'"}' * has_negative, keys, self._model_id)


def _quoted(column: Column) -> Callable[[Any], bytes]:
    """An unknown value is never cited."""
    is_text = column.kind == "text"
    return lambda v: orjson.dumps(column.phrase(v))[1:-1] if is_text or v is not None else b""


def _dated(column: Column) -> Callable[[tuple[float, float]], bytes]:
    return lambda days: orjson.dumps(column.dated_phrase(*days))[1:-1]
