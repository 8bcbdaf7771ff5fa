"""HubSpot's endpoints, and how each is paged."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import Any, TypeVar

from pydantic import ValidationError

from oppscore.base import UserError
from oppscore.connectors.errors import UnavailableError
from oppscore.connectors.http import Http
from oppscore.connectors.hubspot.answers import Associate, Associations, Record, Results

VERSION = "2026-09"
DEALS, ID, MODIFIED = "deal", "hs_object_id", "hs_lastmodifieddate"
# The most records that one call takes or gives.
LIST, WITH_HISTORY, SEARCH, ASSOCIATIONS = 100, 50, 200, 1000

_T = TypeVar("_T")


def plural(object: str) -> str:
    """The config has the names that webhooks use, and paths have their plurals."""
    if not re.fullmatch(r"[a-z_]+|\d+-\d+", object):
        raise UserError(f"{object[:80]!r} is no object in HubSpot. Correct it in the config.")
    return object if "-" in object else f"{object}s".replace("companys", "companies")


def objects_path(object: str) -> str:
    return f"/crm/objects/{VERSION}/{'0-3' if object == DEALS else plural(object)}"


def properties_path(object: str) -> str:
    return f"/crm/properties/{VERSION}/{plural(object)}"


def unexpected(what: str) -> UnavailableError:
    """It may pass, as a proxy's own page would. Meanwhile no cursor moves."""
    return UnavailableError(f"HubSpot's answer is not as documented: {what}.", 20)


def chunks(items: Sequence[_T], size: int) -> Iterator[Sequence[_T]]:
    return (items[at : at + size] for at in range(0, len(items), size))


class Api:
    def __init__(self, http: Http) -> None:
        self._http = http

    def get(self, shape: type[Results[_T]], path: str, **params: Any) -> Results[_T]:
        given = {name: value for name, value in params.items() if value}
        return _parse(shape, path, self._http.json("GET", path, params=given, has="results"))

    def post(self, shape: type[Results[_T]], path: str, **body: Any) -> Results[_T]:
        """A batch in which every record failed may have only `errors`."""
        answer = self._http.json("POST", path, json=body)
        if isinstance(answer, dict) and answer.get("errors"):
            answer.setdefault("results", [])
        return _parse(shape, path, answer)

    def pages(
        self, shape: type[Results[_T]], path: str, after: str | None = None, **params: Any
    ) -> Iterator[Results[_T]]:
        while True:
            yield (page := self.get(shape, path, after=after, **params))
            if not page.after:
                return
            if page.after == after:
                raise unexpected(f"the pages of {path} repeat")
            after = page.after

    def search(
        self, object: str, names: Collection[str], since: float
    ) -> Iterator[Results[Record]]:
        """Each page is a new search from the last id, since one search ends at 10,000 results."""
        path, last = f"{objects_path(object)}/search", 0
        recent = {"propertyName": MODIFIED, "operator": "GTE", "value": str(round(since * 1000))}
        while True:
            later = {"propertyName": ID, "operator": "GT", "value": str(last)}
            page = self.post(
                Results[Record],
                path,
                filterGroups=[{"filters": [recent, later]}],
                sorts=[{"propertyName": ID, "direction": "ASCENDING"}],
                properties=list(names),
                limit=SEARCH,
            )
            yield page
            if not (page.after and page.results):
                return
            previous, last = last, max(int(record.id) for record in page.results)
            if last <= previous:
                raise unexpected(f"the pages of {path} repeat")

    def histories(self, deals: Sequence[Record], names: Collection[str]) -> Iterator[Record]:
        for chunk in chunks(deals, WITH_HISTORY):
            yield from self.post(
                Results[Record],
                f"{objects_path(DEALS)}/batch/read",
                inputs=[{"id": deal.id} for deal in chunk],
                properties=[MODIFIED],
                propertiesWithHistory=list(names),
            ).results

    def gone(self, deals: Sequence[str]) -> set[str]:
        """Those of up to 100 deals that are deleted, or answer under another's id."""
        path, inputs = f"{objects_path(DEALS)}/batch/read", [{"id": id} for id in deals]
        answer = self.post(Results[Record], path, inputs=inputs, properties=[ID])
        if not all(error.not_found for error in answer.errors):
            raise unexpected(f"{path} failed in part")
        return set(deals) - {record.id for record in answer.results}

    def associates(self, object: str, ids: Sequence[str], to: str) -> dict[str, list[Associate]]:
        """A record that has none is among the errors, as "not found"."""
        path = f"/crm/associations/{VERSION}/{plural(object)}/{plural(to)}/batch/read"
        found = defaultdict[str, list[Associate]](list)
        for chunk in chunks(ids, ASSOCIATIONS):
            inputs = [{"id": id} for id in chunk]
            while inputs:
                answer = self.post(Results[Associations], path, inputs=inputs)
                more = [{"id": it.id, "after": it.after} for it in answer.results if it.after]
                if more == inputs or not all(error.not_found for error in answer.errors):
                    raise unexpected(f"{path} failed in part")
                for it in answer.results:
                    found[it.id] += it.to
                inputs = more
        return found


def _parse(shape: type[Results[_T]], path: str, answer: Any) -> Results[_T]:
    try:
        return shape.model_validate(answer)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "the body"
        raise unexpected(f"in {path}, {place}: {first['msg']}") from None
