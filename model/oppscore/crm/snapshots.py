"""Dated copies of the stream's state, as Parquet files in one folder.

    2026-03-10T140509Z.parquet   every record at that time, but for the closed deals
    outcomes.parquet             every closed deal, once, so that no retention can lose it
    erased.parquet               the records that must be in neither

A row's `state` is the record as the state topics hold it. Each file is replaced atomically.
"""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from filelock import FileLock

from oppscore.base import UserError
from oppscore.crm.durable import replace_file
from oppscore.crm.records import Record
from oppscore.crm.schema import DEAL, Schema
from oppscore.crm.store import Store

FORMAT = b"1"
_FORMAT_KEY = b"oppscore.format"
_NAME = "%Y-%m-%dT%H%M%SZ.parquet"
_OUTCOMES, _ERASED = "outcomes.parquet", "erased.parquet"

_TEXT, _TIME = pa.large_string(), pa.timestamp("us", "UTC")
_TYPES = {
    "probability": pa.float64(),
    "won": pa.bool_(),
    "dated": _TIME,
    "noticed": _TIME,
    "scrubbed": pa.bool_(),
}


# Finds in a deal's record the model that last scored it, and the probability.
LastScore = Callable[[Record], tuple[str | None, float | None]]


class Row(NamedTuple):
    entity: str
    id: str
    deal: str | None  # The deal that it is, or is part of, as a line item is.
    model: str | None
    probability: float | None  # An open deal's score, by that model.
    state: str


class Outcome(NamedTuple):
    deal: str
    won: bool
    dated: datetime  # The first snapshot that saw the deal closed.
    noticed: datetime  # When that was written, by the wall clock that also dates models.
    model: str | None
    probability: float | None  # Its last score while open, by that model.
    state: str


class _Erasure(NamedTuple):
    entity: str
    id: str
    scrubbed: bool  # Every file has been rewritten without it.


class Snapshots:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._lock = FileLock(folder / ".lock")
        self._draft = folder / ".draft"

    def times(self) -> list[datetime]:
        names = sorted(path.name for path in self.folder.glob("????-??-??T??????Z.parquet"))
        return [datetime.strptime(name, _NAME).replace(tzinfo=UTC) for name in names]

    def path(self, time: datetime) -> Path:
        return self.folder / time.astimezone(UTC).strftime(_NAME)

    def outcomes(self) -> dict[str, Outcome]:
        table = self._unerased(self._read(self.folder / _OUTCOMES, Outcome))
        return {outcome.deal: outcome for outcome in map(Outcome, *_columns(table))}

    def scores(self, time: datetime, model: str) -> dict[str, float]:
        """The probability of each deal that was open, if `model` gave it."""
        scored = (pc.field("model") == model) & pc.field("probability").is_valid()
        table = self._read(self.path(time), Row).filter(scored)
        return dict(zip(*_columns(self._unerased(table), "id", "probability"), strict=True))

    def stores(self, schema: Schema) -> Iterator[tuple[datetime, Store]]:
        """The CRM at each snapshot, oldest first. It is one store, changed in place each time."""
        store = Store(schema)
        outcomes = sorted(self.outcomes().values(), key=lambda o: o.dated, reverse=True)
        closed: dict[str, bytes] = {}
        for time in self.times():
            table = self._unerased(self._read(self.path(time), Row))
            while outcomes and outcomes[-1].dated <= time:
                outcome = outcomes.pop()
                closed[outcome.deal] = outcome.state.encode()
            if table.num_rows or self.path(time).exists():
                for entity in schema.tables:
                    states = _states(table, entity)
                    _update(store, entity, closed | states if entity == DEAL else states)
                yield time, store

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Writers take turns, and each first finishes what a killed one left."""
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with self._lock:
            self._draft.unlink(missing_ok=True)
            self._scrub()
            yield

    def write(self, store: Store, time: datetime, score: LastScore) -> None:
        time = time.replace(microsecond=0)
        with self.locked():
            if time < (newest := max(self.times(), default=time)):
                raise UserError(
                    f"A snapshot dated {time:%Y-%m-%d %H:%M:%S} would know the future, since "
                    f"{self.path(newest)} is later. Check the clock, or remove that file."
                )
            outcomes, now, rows = self.outcomes(), datetime.now(UTC), []
            for row, record in _rows(store, score):
                known = outcomes.pop(row.id, None) if row.entity == DEAL else None
                if row.entity == DEAL and (status := _status(record, store.schema)):
                    dated, noticed = (known.dated, known.noticed) if known else (time, now)
                    last = row.model, row.probability, row.state
                    outcomes[row.id] = Outcome(row.id, status == "won", dated, noticed, *last)
                elif known and record.whole is None:
                    outcomes[row.id] = known  # A stray patch to a deal that has left memory.
                else:
                    rows.append(row)
            # Outcomes first: without its snapshot, an outcome only waits for the next.
            self._write(self.folder / _OUTCOMES, self._unerased(_table(Outcome, outcomes.values())))
            self._write(self.path(time), self._unerased(_table(Row, rows)))

    def remove(self, time: datetime) -> None:
        self.path(time).unlink(missing_ok=True)

    def erase(self, entity: str, ids: Collection[str]) -> int:
        """Remove records from every snapshot, past and future, and count the rows that went.

        Listing them is the one atomic step: from then on no reader sees them.
        """
        with self.locked():
            listed = {*self._erasures(), *(_Erasure(entity, id, False) for id in ids)}
            self._write(self.folder / _ERASED, _table(_Erasure, sorted(listed)))
            return self._scrub()

    def _scrub(self) -> int:
        erasures, removed = self._erasures(), 0
        if not all(erasure.scrubbed for erasure in erasures):
            files = {self.folder / _OUTCOMES: Outcome} | dict.fromkeys(
                map(self.path, self.times()), Row
            )
            for path, kind in files.items():
                table = self._read(path, kind)
                if (kept := self._unerased(table)).num_rows < table.num_rows:
                    self._write(path, kept)
                    removed += table.num_rows - kept.num_rows
            done = sorted({erasure._replace(scrubbed=True) for erasure in erasures})
            self._write(self.folder / _ERASED, _table(_Erasure, done))
        return removed

    def _erasures(self) -> list[_Erasure]:
        return list(map(_Erasure, *_columns(self._read(self.folder / _ERASED, _Erasure))))

    def _unerased(self, table: pa.Table) -> pa.Table:
        erased: dict[str, list[str]] = {}
        for entity, id, _ in self._erasures():
            erased.setdefault(entity, []).append(id)
        for entity, ids in erased.items():
            if entity == DEAL:
                table = table.filter(~pc.field("deal").isin(ids))
            elif "entity" in table.column_names:
                table = table.filter((pc.field("entity") != entity) | ~pc.field("id").isin(ids))
        return table

    def _write(self, path: Path, table: pa.Table) -> None:
        content = pa.BufferOutputStream()
        table = table.replace_schema_metadata({_FORMAT_KEY: FORMAT})
        pq.write_table(table, content, compression="zstd", write_page_checksum=True)
        replace_file(path, content.getvalue().to_pybytes(), self._draft)

    def _read(self, path: Path, kind: Any) -> pa.Table:
        try:
            content = pa.BufferReader(path.read_bytes())
        except FileNotFoundError:  # Not yet written, or retention has just removed it.
            return _table(kind, [])
        try:
            table = pq.ParquetFile(content, page_checksum_verification=True).read()
        except (pa.ArrowException, OSError, ValueError):
            raise UserError(f"{path} is damaged. Restore it from a backup, or remove it.") from None
        if (table.schema.metadata or {}).get(_FORMAT_KEY) != FORMAT:
            raise UserError(
                f"{path} is not in snapshot format {FORMAT.decode()}. Upgrade oppscore if a newer "
                "one wrote it; otherwise move it away."
            )
        return table


def _rows(store: Store, score: LastScore) -> Iterator[tuple[Row, Record]]:
    for entity, states in store.states.items():
        join = store.schema.joins.get(entity)
        for id in sorted(states):
            record = Record.load(states[id])
            if entity == DEAL:
                # Without the scorer's notes, a deal that nobody edits stays the same bytes.
                last, record.memo = score(record), None
                yield Row(entity, id, id, *last, record.dump().decode()), record
            else:
                deal = record.fields.get(join.field) if join and join.backward else None
                yield Row(entity, id, deal and str(deal), None, None, states[id].decode()), record


def _status(deal: Record, schema: Schema) -> str | None:
    return schema.outcome.of(deal.fields) if deal.exists else None


def _table(kind: Any, rows: Collection[tuple[Any, ...]]) -> pa.Table:
    return pa.table(
        {
            name: pa.array([row[place] for row in rows], _TYPES.get(name, _TEXT))
            for place, name in enumerate(kind._fields)
        }
    )


def _columns(table: pa.Table, *names: str) -> list[list[Any]]:
    return [table[name].to_pylist() for name in names or table.column_names]


def _states(table: pa.Table, entity: str) -> dict[str, bytes]:
    rows = table.filter(pc.field("entity") == entity)
    states = rows["state"].cast(pa.large_binary()).to_pylist()
    return dict(zip(rows["id"].to_pylist(), states, strict=True))


def _update(store: Store, entity: str, states: dict[str, bytes]) -> None:
    held = store.states[entity]
    for id in held.keys() - states.keys():
        store.put(entity, id, None)
    for id, state in states.items():
        if held.get(id) != state:
            store.put(entity, id, state)
