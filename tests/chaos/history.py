"""A seeded stream of the shop's events, as a careless producer would send them."""

from random import Random

from oppscore.crm.schema import DEAL
from tests import shop

FED = "fed"  # The key of every message sent here, which tells it from one that was forwarded.


def history(size, seed):
    """Events in arrival order: some late, some twice. A `seq` leaves no ties to arrival."""
    random, deals = Random(seed), max(size // 20, 10)
    events = []
    for number in range(size):
        if events and random.random() < 0.02:
            events.append(random.choice(events))
            continue
        entity, op, id, fields = _change(random, deals)
        if op == "patch":
            fields[f"mark{number}"] = 1  # No later patch can hide the loss of this one.
        day = 50 * number / size - (random.random() if random.random() < 0.1 else 0)
        event = shop.event(op, id, day, entity, **fields)
        event.seq = (number,)
        events.append(event)
    return events


def _change(random, deals):
    deal, account = f"D{random.randrange(deals)}", f"A{random.randrange(deals // 5)}"
    market, staff = random.choice(["up", "down"]), random.randrange(1000)
    whole = {"Stage": "Open", "Created": "2026-01-01", "Account": account}
    changes = [
        (12, DEAL, "upsert", deal, whole),
        (55, DEAL, "patch", deal, {"Discount": random.randrange(21), "Demo": staff % 2 == 0}),
        (5, DEAL, "patch", deal, {"Account": account}),
        (3, DEAL, "patch", deal, {"Stage": random.choice(["Won", "Lost", "Open"])}),
        (1, DEAL, "delete", deal, {}),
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
