"""HubSpot's errors and limits, and writing to it."""

import re
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import httpx
from pydantic import ValidationError

from oppscore.base import UserError
from oppscore.connectors.adapter import Adapter, Column, Cursor, Feed, Page, Refusal
from oppscore.connectors.errors import RefusedError
from oppscore.connectors.http import Fault
from oppscore.connectors.hubspot.answers import Problem, Record, Results
from oppscore.connectors.hubspot.api import DEALS, MODIFIED, Api, objects_path, properties_path
from oppscore.connectors.hubspot.metadata import CLOSED, GRANT, WON, Metadata
from oppscore.connectors.hubspot.reading import Reader
from oppscore.connectors.hubspot.rows import CREATED
from oppscore.connectors.settings import ConnectionSettings
from oppscore.crm.outcome import Outcome

FREE_DAILY_CALLS, SEARCHES_A_SECOND = 250_000, 5
LOCKED, MIGRATING = 423, 477
_BUSY = ("RATE_LIMITS", "INTERNAL_ERROR", "LOCKED", "CONFLICT")


class HubSpot(Adapter):
    name, title, grant = "hubspot", "HubSpot", GRANT
    late_seconds = 3900  # The search index has been seen to lag by an hour.

    def __init__(self, settings: ConnectionSettings) -> None:
        super().__init__(settings)
        self._api = Api(self.http)
        self._metadata = Metadata(self._api)
        self._reader = Reader(self, self._api, self._metadata)
        self._searches = deque[float](maxlen=SEARCHES_A_SECOND)

    def login(self) -> str:
        return self.credential("token")

    def fault(self, response: httpx.Response) -> Fault:
        problem, busy = _problem(response), response.status_code in (LOCKED, MIGRATING)
        return Fault(problem.category or problem.policy_name, problem.message, busy)

    def daily_limit(self, response: httpx.Response) -> int | None:
        return _limit(response, "Daily") or self.http.quota.limit or FREE_DAILY_CALLS

    def pause(self, response: httpx.Response) -> float:
        """HubSpot seldom says how long to wait, and its searches name no limit."""
        if response.status_code == 429:
            return 900 if _problem(response).policy_name == "DAILY" else 1
        if response.status_code == LOCKED:
            return 2
        if response.url.path.endswith("/search"):
            self._searches.append(now := time.monotonic())
            return self._searches[0] + 1 - now if len(self._searches) == SEARCHES_A_SECOND else 0
        # The last ten calls of an interval are spread over a whole one.
        left, interval = _limit(response, "Remaining"), _limit(response, "Interval-Milliseconds")
        return min(interval or 10_000, 10_000) / 10_000 if left is not None and left < 10 else 0

    def describe(self, object: str) -> list[Column] | None:
        return self._metadata.describe(object)

    def outcome(self, deal: Mapping[str, Column]) -> Outcome:
        return self._metadata.outcome(deal)

    def rates(self, deal: Mapping[str, Column]) -> dict[str, float]:
        return self._metadata.rates(deal, self.http.now())

    def histories(self, deal: Feed, tracked: Sequence[str]) -> list[Feed]:
        """Every property has one. Training reads them all, and polls only the tracked ones."""
        self._reader.tracked, skipped = tracked, (MODIFIED, *CREATED, CLOSED, WON)
        fields = {
            name: kind
            for name, kind in deal.fields.items()
            if kind in ("number", "money", "date", "category") and name not in skipped
        }
        return [Feed("history", "deal history", fields, "changes")]

    def load(self, feed: Feed, cursor: Cursor | None) -> Iterator[Page]:
        return self._reader.load(feed, cursor)

    def changes(self, cursors: Mapping[Feed, Cursor], *, sweep: bool) -> Iterator[Page]:
        return self._reader.changes(cursors, sweep)

    def write(self, records: Mapping[str, Mapping[str, Any]]) -> dict[str, Refusal]:
        """A merged deal's id leads to its survivor, whose own score must not be overwritten."""
        gone = self._api.gone(list(records))
        kept = {id: values for id, values in records.items() if id not in gone}
        return dict.fromkeys(gone, _refusal("404")) | (self._update(kept) if kept else {})

    def _update(self, records: Mapping[str, Mapping[str, Any]]) -> dict[str, Refusal]:
        inputs = [
            {"id": id, "properties": {n: "" if v is None else str(v) for n, v in values.items()}}
            for id, values in records.items()
        ]
        path = f"{objects_path(DEALS)}/batch/update"
        try:
            answer = self._api.post(Results[Record], path, inputs=inputs)
        except RefusedError as error:
            if error.status == 403:
                raise RefusedError(f"{error} It needs crm.objects.deals.write.", 403) from None
            if error.status not in (400, 404, 409) or "PROPERTY_DOESNT_EXIST" in str(error):
                raise
            if len(records) == 1:
                return dict.fromkeys(records, _refusal(error.code or str(error.status)))
            # One bad record can fail its whole batch, so halve that until it is found.
            items, half = list(records.items()), len(records) // 2
            return self._update(dict(items[:half])) | self._update(dict(items[half:]))
        unwritten = records.keys() - {record.id for record in answer.results}
        return {id: _refusal(_cause(id, answer.errors)) for id in unwritten}

    def create_field(self, name: str, label: str, length: int | None) -> None:
        kind = ("string", "textarea" if length > 100 else "text") if length else ("number",) * 2
        field = {"name": name, "label": label, "groupName": "dealinformation"}
        field |= {"type": kind[0], "fieldType": kind[1]}
        try:
            self.http.call("POST", properties_path(DEALS), json=field, allow=(409,))
        except RefusedError as error:
            needs = f" This needs the scope crm.schemas.deals.write. {GRANT}"
            raise UserError(f"{error}{needs if error.status == 403 else ''}") from None

    def grant_fields(self, names: Sequence[str]) -> list[str]:
        return ["Add the properties to the deal's record and board, so that sellers see them."]


def _problem(response: httpx.Response) -> Problem:
    try:
        return Problem.model_validate_json(response.content)
    except ValidationError:
        return Problem()


def _limit(response: httpx.Response, name: str) -> int | None:
    given = response.headers.get(f"X-HubSpot-RateLimit-{name}", "")
    return int(given) if given.isdecimal() else None


def _cause(id: str, errors: Sequence[Problem]) -> str:
    """Of the error that names this deal, or of one that names none. With no error at all, the
    deal was merged, and the results have its survivor."""
    named = [it for it in errors if re.search(rf"\b{re.escape(id)}\b", str(it.context))]
    unnamed = [it for it in errors if not it.context]
    return next((it.category or "ERROR" for it in named + unnamed + list(errors)), "404")


def _refusal(code: str) -> Refusal:
    gone = code in ("OBJECT_NOT_FOUND", "404")
    return Refusal(code, "gone" if gone else "busy" if code in _BUSY else "invalid")
