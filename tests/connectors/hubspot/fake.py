"""A stateful HubSpot, written from its documents and its SDK. No live account has confirmed it."""

import operator
import time
from base64 import b64decode, b64encode
from collections import deque
from itertools import islice

from tests.connectors.hubspot.objects import (
    FIRST_ID,
    TYPES,
    Property,
    make_id,
    metadata,
    stage_id,
    stamp,
)
from tests.connectors.hubspot.records import Records
from tests.connectors.server import TOKEN, Fake, Reply, route

V = "2026-0[39]"
OBJECTS = rf"/crm/objects/{V}/([\w-]+)"
_NAMES = {alias: name for name, (id, _) in TYPES.items() for alias in (name, id)}
_OPERATORS = {"GT": operator.gt, "GTE": operator.ge, "LT": operator.lt, "LTE": operator.le}
_SEARCHABLE = {
    "hs_object_id": lambda it: FIRST_ID + it.number,
    "hs_lastmodifieddate": lambda it: round(it.modified * 1000),
}


def error(status, category, message, **more):
    return Reply(status, {"status": "error", "category": category, "message": message} | more)


class FakeHubSpot(Fake):
    name, credentials, daily_budget = "hubspot", {"TOKEN": TOKEN}, 40_000
    score_field, discount_field = "win_score", "discount"
    index_lag = 0  # Seconds of the org's clock before a search finds a change.
    burst = searches_a_second = 10**6  # The calls allowed in ten seconds, and searches in one.
    associates_a_page = 500

    def __init__(self, org, seed=0):
        super().__init__(org, seed)
        self.records, self.rates = Records(org), []
        self.lacking = set()  # What this key has no scope for: objects, "currencies", "schemas".
        self.limited = 0  # Calls that broke a limit.
        self._calls, self._searches = deque(), deque()

    def id_of(self, record):
        return make_id(record.number)

    def throttled(self):
        if self.chance(0.2):
            return Reply(477, b"<html>Migration in progress</html>", {"Retry-After": 1})
        return Reply(429, {"status": "error", "policyName": "TEN_SECONDLY_ROLLING"})

    def unauthorized(self):
        return error(401, "INVALID_AUTHENTICATION", "Authentication credentials not found.")

    def expire_cursors(self):
        """A list's cursor is an id, and the archive forgets by the org's clock."""

    def dispatch(self, request):
        searching, now = request.path.endswith("/search"), time.monotonic()
        calls, span, most = (
            (self._searches, 1, self.searches_a_second)
            if searching
            else (self._calls, 10, self.burst)
        )
        while calls and calls[0] <= now - span:
            calls.popleft()
        if len(calls) >= most:
            self.limited += 1
            return Reply(429, {"policyName": "SECONDLY" if searching else "TEN_SECONDLY_ROLLING"})
        calls.append(now)
        return super().dispatch(request)

    def finish(self, request, reply):
        limits = {"Max": self.burst, "Remaining": self.burst - len(self._calls)}
        limits |= {"Interval-Milliseconds": 10_000, "Daily": 250_000}
        if not request.path.endswith("/search"):
            reply.headers |= {f"X-HubSpot-RateLimit-{name}": it for name, it in limits.items()}

    @route("GET", rf"/crm/properties/{V}/([\w-]+)")
    def properties(self, request, object):
        found = self.records.properties(self._object(object, scoped=False))
        return {"results": [metadata(*pair) for pair in found.items()]}

    @route("POST", rf"/crm/properties/{V}/deals")
    def create_property(self, request):
        self._require("schemas")
        it, known = request.json, self.records.objects["deals"]
        if not it.keys() >= {"name", "label", "groupName", "type", "fieldType"}:
            raise error(400, "VALIDATION_ERROR", "Some required fields were not set.")
        if (name := it["name"]) in known:
            raise error(409, "OBJECT_ALREADY_EXISTS", f"A property named '{name}' already exists.")
        more = {"hubspotDefined": None, "fieldType": it["fieldType"]}
        known[name] = Property(it["type"], lambda deal: deal.written.get(name), it["label"], more)
        return Reply(201, metadata(name, known[name]))

    @route("GET", rf"/crm/pipelines/{V}/deals")
    def pipelines(self, request):
        usual = {"archived": False, "createdAt": stamp(0), "updatedAt": stamp(0), "displayOrder": 0}
        chances = {"won": "1.0", "lost": "0.0", None: "0.4"}
        stages = [
            usual
            | {"id": stage_id(name), "label": name, "writePermissions": "READ_ONLY"}
            | {"metadata": {"isClosed": "true" if end else "false", "probability": chances[end]}}
            for name, end in self.org.stages.items()
        ]
        return {"results": [usual | {"id": "default", "label": "Sales", "stages": stages}]}

    @route("GET", rf"/settings/currencies/{V}/exchange-rates")
    def exchange_rates(self, request):
        self._require("currencies")
        usual = {"id": "1", "createdAt": stamp(0), "updatedAt": stamp(0), "visibleInUI": True}
        rates = [
            {"fromCurrencyCode": code, "conversionRate": rate, "effectiveAt": stamp(at)}
            for code, rate, at in self.rates
        ]
        return {"results": [usual | rate | {"toCurrencyCode": "USD"} for rate in rates]}

    @route("GET", OBJECTS)
    def list_records(self, request, object):
        object, query = self._object(object), request.query
        names, past = (_names(query.get(key)) for key in ("properties", "propertiesWithHistory"))
        limit, archived = int(query.get("limit", 10)), query.get("archived") == "true"
        _at_most(limit, 50 if past else 100)
        if archived and object == "meetings":
            raise error(400, "VALIDATION_ERROR", "Paging through deleted objects is not supported")
        start = int(b64decode(query["after"])) if "after" in query else 0
        found = list(islice(self.records.listed(object, archived, start), limit + 1))
        results = [self.records.show(object, it, names, past) for it in found[:limit]]
        after = b64encode(b"%d" % found[-1].number).decode() if found[limit:] else None
        return {"results": results} | _paging(after)

    @route("POST", rf"{OBJECTS}/search")
    def search(self, request, object):
        object, asked = self._object(object), request.json
        limit, skipped = asked.get("limit", 10), int(asked.get("after", 0))
        _at_most(limit, 200)
        _at_most(skipped + limit, 10_000)
        indexed = self.org.now - self.index_lag
        found = self.records.table(object).values()
        for it in (it for group in asked["filterGroups"] for it in group["filters"]):
            holds, key, value = (
                _OPERATORS[it["operator"]],
                _SEARCHABLE[it["propertyName"]],
                int(it["value"]),
            )
            found = [record for record in found if holds(key(record), value)]
        found = [it for it in found if it.version and not it.deleted and it.modified <= indexed]
        by = asked["sorts"][0] if asked.get("sorts") else None
        if by:
            found.sort(key=_SEARCHABLE[by if isinstance(by, str) else by["propertyName"]])
        else:
            self._random.shuffle(found)
        page = found[skipped : skipped + limit]
        results = [self.records.show(object, it, asked["properties"]) for it in page]
        after = str(skipped + limit) if skipped + limit < len(found) else None
        return {"total": len(found), "results": results} | _paging(after)

    @route("POST", rf"{OBJECTS}/batch/read")
    def read(self, request, object):
        object, asked = self._object(object), request.json
        names, past = asked["properties"], asked.get("propertiesWithHistory")
        _at_most(len(asked["inputs"]), 50 if past else 100)
        found = {it["id"]: self._record(object, it["id"]) for it in asked["inputs"]}
        results = [self.records.show(object, it, names, past) for it in found.values() if it]
        return self._batch(results, [id for id, it in found.items() if not it])

    @route("POST", rf"/crm/associations/{V}/([\w-]+)/([\w-]+)/batch/read")
    def associations(self, request, object, to):
        object, to, inputs = self._object(object), self._object(to), request.json["inputs"]
        _at_most(len(inputs), 1000)
        results, alone = [], []
        for it in inputs:
            record, start = self._record(object, it["id"]), int(it.get("after", 0))
            found = self.records.associates(object, record, to) if record else []
            end = start + self.associates_a_page
            page = [{"toObjectId": make_id(n), "associationTypes": t} for n, t in found[start:end]]
            more = _paging(str(end) if end < len(found) else None)
            results += [{"from": {"id": it["id"]}, "to": page} | more] if page else []
            alone += [] if page else [it["id"]]
        return self._batch(results, alone, "fromObjectId")

    @route("POST", rf"/crm/objects/{V}/(?:0-3|deals)/batch/update")
    def update(self, request):
        """A lock or an invalid value fails the whole batch. A missing deal does not."""
        self._require("writing")
        inputs, org = request.json["inputs"], self.org
        _at_most(len(inputs), 100)
        numbers = {self._number(it["id"]): it["properties"] for it in inputs}
        for name in {n for it in numbers.values() for n in it} - self.records.objects[
            "deals"
        ].keys():
            raise error(400, "VALIDATION_ERROR", f'[{{"error":"PROPERTY_DOESNT_EXIST"}}] {name}')
        strings = all(isinstance(v, str) for it in numbers.values() for v in it.values())
        if len(numbers) < len(inputs) or not strings or not org.invalid.isdisjoint(numbers):
            raise error(400, "VALIDATION_ERROR", "Property values were not valid")
        if any(self.write(n, {}) for n in numbers if org.locked.get(n)):
            raise Reply(423, {"status": "error"})
        gone = [number for number, values in numbers.items() if self.write(number, values)]
        deals = self.records.table("deals")
        results = [self.records.show("deals", deals[n], numbers[n]) for n in numbers.keys() - gone]
        return self._batch(results, list(map(make_id, gone)))

    def _batch(self, results, missing, key="ids"):
        self._random.shuffle(results)
        now = stamp(self.org.now)
        body = {"status": "COMPLETE", "results": results, "startedAt": now, "completedAt": now}
        errors = [error(0, "OBJECT_NOT_FOUND", "", context={key: [id]}).body for id in missing]
        return Reply(207, body | {"errors": errors, "numErrors": len(errors)}) if errors else body

    def _number(self, deal):
        record = self._record("deals", deal)
        return record.number if record else int(deal) - FIRST_ID

    def _record(self, object, id):
        """A merged record's id gives its survivor."""
        table = self.records.table(object)
        record = table.get(int(id) - FIRST_ID)
        record = table[record.into] if record and record.into else record
        return record if record and not record.deleted else None

    def _object(self, alias, scoped=True):
        if alias not in _NAMES:
            raise error(400, "VALIDATION_ERROR", f"Unable to infer object type from: {alias}")
        self._require(_NAMES[alias] if scoped else None)
        return _NAMES[alias]

    def _require(self, scope):
        if scope in self.lacking:
            raise error(403, "MISSING_SCOPES", "This app hasn't been granted all required scopes.")


def _names(joined):
    return joined.split(",") if joined else []


def _paging(after):
    return {"paging": {"next": {"after": after}}} if after else {}


def _at_most(count, limit):
    if count > limit:
        raise error(400, "VALIDATION_ERROR", f"The most allowed is {limit}.")
