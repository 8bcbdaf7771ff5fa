"""A seeded stream of the shop's events, as a careless producer would send them."""

from collections import Counter
from datetime import timedelta
from math import inf
from random import Random

from oppscore.crm.events import Event
from oppscore.crm.intake import Intake
from oppscore.crm.schema import DEAL
from tests import shop, team
from tests.service.harness import shop_with

DAYS = 50
FED = "fed"  # The key of every message sent here, which tells it from one that was forwarded.

# Each patch of a record sets a field of its own, so that no later patch can hide its loss.
MARKS = 64
_FIELDS = {f"mark{n}": {"type": "number", "exclude": "a mark"} for n in range(MARKS)}
SCHEMA = shop_with(team.SCHEMA, opportunity=_FIELDS, account=_FIELDS, call=_FIELDS)


def history(size, seed):
    """Events in arrival order: some late, some twice. A `seq` leaves no ties to arrival."""
    random, deals = Random(seed), max(size // 20, 10)
    events, patches, merged, normalize = [], Counter(), {}, Intake(SCHEMA).normalize
    deleted, undeleted = {}, {}
    while (number := len(events)) < size:
        if events and random.random() < 0.02:
            events.append(random.choice(events))
            continue
        entity, op, id, fields = _change(random, deals)
        if id in merged and op != "patch":
            continue  # A CRM may still take an edit under the old id, but has no such row.
        if op == "patch":
            patches[id] += 1
            fields[f"mark{patches[id] % MARKS}"] = number
        if into := fields.pop("into", None):
            # As in a CRM, a record is merged once, and both records are still there.
            if into == id or merged.keys() & {id, into} or inf in map(undeleted.get, (id, into)):
                continue
            merged[id] = into
        late = random.random() < 0.1 and op not in ("merge", "delete")
        day = DAYS * number / size - late * random.random()
        # No CRM moves the stage of a deleted deal, under its own id or that of one merged into it,
        # and the scorer would forget it in the end.
        if op == "patch" and "Stage" in fields and day < undeleted.get(_survivor(id, merged), -1):
            continue
        if op == "delete":
            deleted[id], undeleted[id] = day, inf
        elif op == "upsert" and day > deleted.get(id, inf):
            undeleted[id] = min(day, undeleted[id])
        said = {"time": shop.START + timedelta(day), "seq": (number,), "into": into}
        events.append(normalize(Event(entity=entity, id=id, op=op, fields=fields, **said)))
    return events


def _survivor(id, merged):
    while id in merged:
        id = merged[id]
    return id


def _change(random, deals):
    deal, account = f"D{random.randrange(deals)}", f"A{random.randrange(deals // 5)}"
    market, staff = random.choice(["up", "down"]), random.randrange(1000)
    owner, call = f"U{random.randrange(deals // 20 + 2)}", f"C{random.randrange(2 * deals)}"
    whole = {"Stage": "Open", "Created": "2026-01-01", "Account": account, "Owner": owner}
    held = f"2026-02-{random.randint(1, 28):02}"
    changes = [
        (12, DEAL, "upsert", deal, whole),
        (40, DEAL, "patch", deal, {"Discount": random.randrange(21), "Demo": staff % 2 == 0}),
        (5, DEAL, "patch", deal, {"Account": account}),
        (6, DEAL, "patch", deal, {"Stage": random.choice(["Won", "Lost", "Open"])}),
        (2, DEAL, "patch", deal, {"Owner": owner}),
        (12, "call", "upsert", call, {"Deal": deal if staff % 10 else account, "Held": held}),
        (6, "call", "patch", call, {"Held": held}),
        (3, "call", "patch", call, {"Deal": deal}),
        (1, "call", "delete", call, {}),
        (0.2, "call", "merge", call, {"into": f"C{random.randrange(2 * deals)}"}),
        (1, DEAL, "delete", deal, {}),
        (0.7, DEAL, "merge", deal, {"into": f"D{random.randrange(deals)}"}),
        (0.2, "account", "merge", account, {"into": f"A{random.randrange(deals // 5)}"}),
        (1, "line_item", "delete", f"I{random.randrange(deals)}", {}),
        (3, "account", "upsert", account, {"Staff": staff, "Region": f"R{staff % 50}"}),
        (7, "account", "patch", account, {"Staff": staff}),
        (0.2, "region", "upsert", f"R{staff % 50}", {"Market": market}),
        (
            4,
            "lead",
            "upsert",
            f"L{deal}",
            {"Deal": deal, "Source": random.choice(["Referral", "Cold"])},
        ),
        (
            9,
            "line_item",
            "upsert",
            f"I{random.randrange(deals)}",
            {"Deal": deal, "Quantity": staff % 10},
        ),
    ]
    return random.choices(changes, [weight for weight, *_ in changes])[0][1:]


def messages(events, places, seed):
    """(partition, key, value) for each event; a fifth misplaced, and some rubbish between."""
    random = Random(seed)
    for number, event in enumerate(events):
        anywhere = random.randrange(places.partitions)
        yield anywhere if random.random() < 0.2 else places[event.id], FED, event.dump()
        if random.random() < 0.02:
            yield anywhere, FED, b"rubbish %d" % number
