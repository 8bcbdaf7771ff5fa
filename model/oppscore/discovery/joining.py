"""Turning the links that were found into entities, keys and link fields."""

from collections import Counter
from collections.abc import Sequence

from oppscore.crm.schema import DEAL
from oppscore.discovery import crms, files
from oppscore.discovery import vocabulary as patterns
from oppscore.discovery.draft import DraftField, DraftTable
from oppscore.discovery.kinds import repeats
from oppscore.discovery.links import Link, entity_named, find_links, own_key, reconcile, singular

MAX_ALIASES = 5_000


def join_tables(
    deals: DraftTable,
    others: Sequence[DraftTable],
    outcome: set[DraftField],
    crm: crms.Crm | None,
    notes: list[str],
) -> list[Link]:
    """Tables that a deal can reach get an entity. What a user should know goes in `notes`."""
    # A table looked up by the stage or the outcome would carry the answer in.
    links = find_links(
        deals, others, {*outcome, *(f for f in deals.fields if f.called(patterns.STAGE))}
    )
    for link in links:
        table = link.source if link.target is deals else link.target
        table.entity = _entity(table, link, links, crm, {t.entity for t in (deals, *others)})
        if crm:
            crms.adopt(crm, table)
    for link in links:
        _connect(link, deals, crm)
        notes += () if link.is_exact else _report(link, crm)
    notes += [
        f"Skipped {table.sheet.source}: none of its columns joins it to the deals."
        for table in others
        if not table.entity
    ]
    return links


def _entity(
    table: DraftTable, link: Link, links: list[Link], crm: crms.Crm | None, taken: set[str]
) -> str:
    backward = link.source is table
    sells = any(o.source is table and _kind(o.target.title) == "product" for o in links)
    named = _kind(table.title)
    own = "_".join(singular(" ".join(w for w in table.title.split() if not w.isdigit())).split())
    options = [
        crm and crms.entity_of(crm, table),
        "line_item" if backward and (sells or named == "product") else None,
        named,
        None if backward else _kind(link.key.words) or _kind(link.field.words),
        own,
        *(f"{own or 'table'}_{n}" for n in range(2, len(taken) + 3)),
    ]
    return next(option for option in options if option and option not in taken)


def _kind(name: str) -> str | None:
    """Account owners are no accounts, and lead sources no leads."""
    return (
        None if patterns.SELLER.search(name) or patterns.ASPECT.search(name) else entity_named(name)
    )


def _connect(link: Link, deals: DraftTable, crm: crms.Crm | None) -> None:
    link.field.type, link.field.to, link.field.aliases = "link", link.target.entity, {}
    files.read_values(link.source, [link.field])
    if link.target is deals:
        table = link.source
        table.id = table.id or own_key(table)
        several = repeats(link.field) > 1 and table.entity != "lead"
        table.many = several or table.entity == "line_item"
        if table.id and table.id is not link.field:
            table.id.type = "id"
        elif table.many:
            table.id = None
        if table.many and not table.modified:
            table.modified = table.find(patterns.CREATED, "date")
    elif not _joins_by_name(link, crm):
        link.target.id, link.key.type, link.key.aliases = link.key, "id", {}
        files.read_values(link.target, [link.key])


def _joins_by_name(link: Link, crm: crms.Crm | None) -> bool:
    """Dynamics exports a lookup as a name, where its events send the id. Aliases serve both."""
    id = link.target.id
    if not crm or id is None or id is link.key or link.field.variety > MAX_ALIASES:
        return False
    files.read_values(link.target, [id])
    names = link.key.values.tolist()
    ids, uses = dict(zip(names, id.values.tolist(), strict=True)), Counter(names)
    link.field.aliases = {n: ids[n] for n in link.field.counts() if uses[n] == 1 and ids[n]}
    link.key = id
    return True


def _report(link: Link, crm: crms.Crm | None) -> list[str]:
    before, counts = set(link.field.aliases), link.field.counts()
    strays = reconcile(link, salesforce=crm is not None and crm.name == "salesforce")
    place = f"{link.source.entity}.{link.field.name}"
    near = [value for value in link.field.aliases if value not in before]
    notes = []
    if near:
        pairs = (
            f"{v!r} as {link.field.aliases[v]!r} ({counts.get(v, 0):,} rows)" for v in near[:3]
        )
        more = f", and {len(near) - 3:,} more" if len(near) > 3 else ""
        notes.append(f"{place}: reading {', '.join(pairs)}{more}.")
    if strays:
        commonest = ", ".join(f"{value[:40]!r} ({n:,})" for value, n in strays.most_common(3))
        target = "deal" if link.target.entity == DEAL else link.target.entity
        notes.append(
            f"{place}: {strays.total():,} rows match no {target} ({len(strays):,} values, such as "
            f"{commonest}). If they are misspelt, add them to the field's `aliases`."
        )
    return notes
