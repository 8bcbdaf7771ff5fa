"""An export's rows, read and checked: each is one event, in the form that Intake would give it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import datetime

import numpy as np
from numpy.typing import NDArray

from oppscore.crm.categorical import Categorical, Indices
from oppscore.crm.cells import DELETE, OPS, time_at
from oppscore.crm.events import Event
from oppscore.exports.fields import rows_of

_OP_NAMES = {kind: op for op, kind in OPS.items()}


@dataclass(frozen=True)
class Rows:
    entity: str
    ids: Categorical
    ops: Indices
    times: NDArray[np.float64]  # In seconds; NaN until an undated row is given a time.
    columns: Mapping[str, Categorical]
    read_at: datetime | None = None

    def __len__(self) -> int:
        return len(self.times)

    def take(self, rows: Indices) -> "Rows":
        columns = {name: column[rows] for name, column in self.columns.items()}
        ids, ops, times = self.ids[rows], self.ops[rows], self.times[rows]
        return replace(self, ids=ids, ops=ops, times=times, columns=columns)

    def events(self) -> Iterator[Event]:
        names, build = list(self.columns), Event.__pydantic_validator__.validate_python
        event = {"entity": self.entity, "read_at": self.read_at}
        times = Categorical.of(self.times.tolist()).map(time_at)
        rows = rows_of([*self.columns.values(), self.ids, times])
        for op, row in zip(self.ops.tolist(), rows, strict=True):
            built = build({**event, "op": _OP_NAMES[op], "id": row[-2], "time": row[-1]})
            if op != DELETE:
                built.__dict__["fields"] = dict(zip(names, row, strict=False))
            yield built
