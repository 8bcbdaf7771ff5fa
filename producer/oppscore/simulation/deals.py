"""One deal's life, from its lead to its close."""

from dataclasses import dataclass, field
from operator import itemgetter
from random import Random
from typing import Any

from oppscore.crm.schema import DEAL
from oppscore.simulation import odds
from oppscore.simulation.market import PRODUCTS, Accounts, Change, account_id

DROPPED = 0.06  # The share of deals on which a seller never fills a given field.
LATE = 0.03  # The share of edits that reach the stream late, by up to a day.
DAYS_BETWEEN_UPDATES = 25
DAYS_BETWEEN_REVISIONS = 90

_PRODUCT_IDS = list(PRODUCTS)
_LOSS_REASONS = ("Price", "No decision", "Competitor", "Timing")


@dataclass(slots=True)
class Deal:
    id: str
    account: int
    created: float
    shifted: bool
    closed: float = 0
    won: bool = False
    # The log odds that each group gave it on opening, the account's health aside.
    start: dict[str, float] = field(default_factory=dict)
    changes: list[Change] = field(default_factory=list)


class Story:
    """Draws a deal's changes. Leaks are drawn last, so that they alter nothing else."""

    def __init__(self, deal: Deal, accounts: Accounts, rng: Random) -> None:
        self._deal, self._accounts, self._rng = deal, accounts, rng

    def tell(self, *, leaks: bool) -> Deal:
        deal = self._deal
        items = self._line_items()
        fields = self._open(items)
        health = odds.HEALTH.effect(self._accounts.health(deal.account, deal.created), deal.shifted)
        deal.won = self._rng.random() < odds.sigmoid(odds.BASE + health + sum(deal.start.values()))
        self._move_through_stages()
        self._fill_signals(fields)
        self._push_close_date(fields["CloseDate"])
        self._revise_amount(items[0], fields["Amount"])
        self._close(leaks=leaks)
        deal.changes.sort(key=itemgetter(0))
        return deal

    def _line_items(self) -> list[Change]:
        rng, deal = self._rng, self._deal
        for line in range(1 + int(3 * rng.random() ** 3)):
            product = _PRODUCT_IDS[int(rng.random() * len(_PRODUCT_IDS))]
            quantity = float(5 + int(3 * 40 ** rng.random()))
            item = {"OpportunityId": deal.id, "ProductId": product, **_priced(product, quantity)}
            self._create("line_item", f"I{deal.id[1:]}-{line + 1}", item)
        return list(deal.changes)

    def _open(self, items: list[Change]) -> dict[str, Any]:
        rng, deal = self._rng, self._deal
        account, owner = self._accounts.fields[deal.account], odds.OWNER.draw(rng)
        families = [PRODUCTS[item.fields["ProductId"]]["Family"] for item in items]
        amount = sum(item.fields["TotalPrice"] for item in items)
        deal.start = {
            "account": odds.INDUSTRY.effect(account["Industry"], deal.shifted)
            + odds.size_effect(account["Employees"]),
            "products": odds.amount_effect(amount)
            + sum(effect for name, effect in odds.FAMILY.items() if name in families),
            "owner": odds.OWNER.effect(owner, deal.shifted),
            "lead": 0,
        }
        fields = {
            "Name": f"{account['Name']} {families[0]}",
            "AccountId": account_id(deal.account),
            "LeadId": self._lead() if rng.random() < 0.8 else None,
            "Owner": owner,
            **self._stage(next(iter(odds.STAGES))),
            "CreatedDate": deal.created,
            "CloseDate": deal.created + 35 + 40 * rng.random(),
            "Amount": amount,
            "Noise": float(int(1 + 999 * rng.random())),
        }
        self._create(DEAL, deal.id, fields)
        return fields

    def _lead(self) -> str:
        deal, id = self._deal, f"L{self._deal.id[1:]}"
        source, rating = odds.SOURCE.draw(self._rng), odds.RATING.draw(self._rng)
        deal.start["lead"] = odds.SOURCE.effect(source, deal.shifted)
        deal.start["lead"] += odds.RATING.effect(rating, deal.shifted)
        self._create("lead", id, {"Source": source, "Rating": rating})
        return id

    def _stage(self, stage: str) -> dict[str, Any]:
        mood = 5 * int(4 * self._rng.random()) - 5
        return {"Stage": stage, "Probability": float(odds.STAGES[stage][1] + mood)}

    def _move_through_stages(self) -> None:
        rng, deal = self._rng, self._deal
        day = deal.created
        for passed, (stage, (usual, _)) in enumerate(odds.STAGES.items()):
            if passed:
                self._edit(day, self._stage(stage))
            if not deal.won and (passed == len(odds.STAGES) - 1 or rng.random() > odds.MOVES_ON):
                day += odds.stay(rng, usual * odds.LINGERS)
                break
            day += odds.stay(rng, usual)
        deal.closed = day

    def _fill_signals(self, opening: dict[str, Any]) -> None:
        """Some are there from the start and renewed now and then; the rest are learnt early."""
        rng, deal = self._rng, self._deal
        renewed, learnt = {}, {}
        for name, signal in odds.SIGNALS.items():
            if rng.random() > DROPPED:
                trait = signal.among[deal.won, deal.shifted]
                if signal.renewed:
                    renewed[name] = trait
                else:
                    learnt[name] = trait.draw(rng)
        opening |= {name: trait.draw(rng) for name, trait in renewed.items()}
        if learnt and (day := deal.created + 4 * rng.random()) < deal.closed:
            self._edit(day, learnt)
        for day in self._days(1 / DAYS_BETWEEN_UPDATES) if renewed else ():
            self._edit(day, {name: trait.draw(rng) for name, trait in renewed.items()})

    def _push_close_date(self, close: float) -> None:
        for day in self._days(odds.PUSHES_A_DAY[self._deal.won]):
            close = max(close, day) + 7 + 21 * self._rng.random()
            self._edit(day, {"CloseDate": close})

    def _revise_amount(self, item: Change, amount: float) -> None:
        line = item.fields
        for day in self._days(1 / DAYS_BETWEEN_REVISIONS):
            factor = 1.25 if self._rng.random() < odds.GROWS[self._deal.won] else 0.8
            revised = _priced(item.fields["ProductId"], float(round(line["Quantity"] * factor)))
            if revised["Quantity"] != line["Quantity"]:
                amount += revised["TotalPrice"] - line["TotalPrice"]
                self._deal.changes.append(Change(day, "line_item", item.id, "patch", revised))
                self._edit(day, {"Amount": amount})
            line = revised

    def _close(self, *, leaks: bool) -> None:
        deal = self._deal
        fields = {
            "Stage": "Won" if deal.won else "Lost",
            "Probability": 100.0 * deal.won,
            "ClosedDate": deal.closed,
        }
        self._edit(deal.closed, fields)
        if leaks and deal.won:
            fields["CloseDate"] = deal.closed
            account, customer = account_id(deal.account), {"Type": "Customer"}
            deal.changes.append(Change(deal.closed, "account", account, "patch", customer))
        elif leaks:
            fields["LossReason"] = self._rng.choice(_LOSS_REASONS)

    def _days(self, rate: float) -> list[float]:
        """When something that happens `rate` times a day does so, while the deal is open."""
        days, day = [], self._deal.created
        while (day := day + self._rng.expovariate(rate)) < self._deal.closed:
            days.append(day)
        return days

    def _create(self, entity: str, id: str, fields: dict[str, Any]) -> None:
        self._deal.changes.append(Change(self._deal.created, entity, id, "upsert", fields))

    def _edit(self, day: float, fields: dict[str, Any]) -> None:
        luck = self._rng.random()
        delay = luck / LATE if luck < LATE else 0
        self._deal.changes.append(Change(day, DEAL, self._deal.id, "patch", fields, delay))


def _priced(product: str, quantity: float) -> dict[str, Any]:
    return {"Quantity": quantity, "TotalPrice": quantity * PRODUCTS[product]["ListPrice"]}
