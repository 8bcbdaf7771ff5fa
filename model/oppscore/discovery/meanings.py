"""What fields are for: their roles, their groups, and the spellings that mean one label."""

import re
from collections.abc import Sequence

from oppscore.crm.schema import DEAL
from oppscore.discovery import vocabulary as patterns
from oppscore.discovery.draft import DraftField, DraftTable, words
from oppscore.discovery.exclusions import NAMED_ROWS, Evidence
from oppscore.discovery.links import Link
from oppscore.discovery.outcome import OutcomeMapping
from oppscore.exports.sheet import slug

MAX_LABELS = 1_000

_ROLE_GROUPS = {
    "stage": "stage",
    "probability": "stage",
    "amount": "amount",
    "created": "timing",
    "close_date": "timing",
}


def find_roles(
    deals: DraftTable, verdict: OutcomeMapping, evidence: Evidence
) -> dict[str, DraftField]:
    amounts = [
        f for f in deals.fields if f.called(patterns.AMOUNT) and f.type in ("money", "number")
    ]
    usable = (f for f in amounts if not (f.exclude or evidence.filled_at_close(f)))
    planned = [f for f in deals.fields if f.called(patterns.CLOSE_DATE) and f.type == "date"]
    planned = sorted((f for f in planned if f.variety), key=lambda field: len(field.words))
    actual = deals.find(patterns.CLOSED, "date")
    roles = {
        "name": deals.find(patterns.NAME, "text", "category", "id"),
        "stage": _stage(deals, verdict, evidence),
        "amount": min(usable, key=lambda field: len(field.words), default=None),
        "created": deals.find(patterns.CREATED, "date"),
        # Beside an "Expected Close Date", a plain "Close Date" is the actual one.
        "close_date": next((f for f in planned[::-1] if not evidence.filled_at_close(f)), None),
        "closed": actual if actual and actual.variety else next(iter(planned), None),
        "probability": deals.find(patterns.PROBABILITY, "number"),
    }
    return {role: field for role, field in roles.items() if field and field.variety}


def _stage(deals: DraftTable, verdict: OutcomeMapping, evidence: Evidence) -> DraftField | None:
    status = verdict.won.field
    if status.called(patterns.STAGE):
        return status
    if stage := deals.find(patterns.STAGE, "category", "link", "number"):
        return stage
    progresses = len(status.counts(evidence.open)) > 1 and status.called(patterns.STATUS)
    return status if progresses else None


def describe_fields(tables: Sequence[DraftTable], roles: dict[str, DraftField]) -> None:
    """What can be told only once tables and roles are known."""
    for table in tables:
        table.created = None if table.entity == DEAL else _created(table)
        for field in table.fields:
            field.actionable = table.entity == DEAL and field.called(patterns.ACTIONABLE)
            if table.currency and field.type == "money" and field.called(patterns.CONVERTED):
                field.type = "number"  # Money would be converted a second time.
            # A product's name is a label, however long and however seldom it occurs.
            titular = field.called(patterns.ANY_NAME) or field.words == table.entity
            if titular and table.entity not in NAMED_ROWS and not (field.exclude or field.to):
                field.type = "category" if field.type == "text" else field.type
    if "stage" in roles and roles["stage"].type == "number":
        roles["stage"].type = "category"


def _created(table: DraftTable) -> DraftField | None:
    """Once it is named, every command reads it, so one that was passed over must be readable."""
    field = table.find(patterns.row_created(words(table.entity)), "date")
    return field if field and field.variety and not (field.error and field.exclude) else None


def assign_groups(deals: DraftTable, roles: dict[str, DraftField], links: Sequence[Link]) -> None:
    """A field without a group is its own, or its table's. That suits all that is not named here."""
    for field in deals.fields:
        if field.type == "text":
            field.group = "notes"
        elif not field.to:
            field.group = next(
                (g for g, names in patterns.GROUPS.items() if field.called(names)), None
            )
    for role, group in _ROLE_GROUPS.items():
        if role in roles:
            roles[role].group = group
    groups: dict[DraftTable, str | None] = {}
    for link in links:
        table = link.source if link.target.entity == DEAL else link.target
        groups[table] = groups[link.source] if link.source in groups else _table_group(table, link)
        for field in (*table.fields, link.field) if groups[table] else ():
            field.group = groups[table]


def _table_group(table: DraftTable, link: Link) -> str | None:
    if table.entity == "line_item":
        return "product"
    if table.entity not in ("owner", "account") and link.field.called(patterns.SELLER):
        return "owner"
    return "source" if table.entity == "campaign" else None


def unify_spellings(field: DraftField) -> None:
    """Alias "retail" and "Retail." to "Retail", if that is the commonest. "C+" is not "C"."""
    if field.type != "category" or field.variety > MAX_LABELS:
        return
    usual: dict[str, str] = {}
    for label, _ in sorted(field.counts().items(), key=lambda item: -item[1]):
        plain = not re.search(r"[^\w .]|\d[ .]\d", label) and len(slug(label)) > 1
        if plain and usual.setdefault(slug(label), label) != label:
            field.aliases[label] = usual[slug(label)]
