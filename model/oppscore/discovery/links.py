"""How tables join: each one's key, and the shortest way to it from a deal."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from oppscore.crm.categorical import Categorical
from oppscore.crm.ids import long_salesforce_id
from oppscore.discovery import vocabulary as patterns
from oppscore.discovery.draft import DraftField, DraftTable, tally
from oppscore.discovery.keys import loose, loose_ids
from oppscore.discovery.kinds import repeats, share
from oppscore.exports.columns import Column, texts_of
from oppscore.exports.sheet import slug

_SMALL_INTEGER = re.compile(r"-?\d{1,6}(?:\.0+)?")


@dataclass
class Link:
    source: DraftTable
    field: DraftField
    target: DraftTable
    key: DraftField
    strength: float

    @property
    def is_exact(self) -> bool:
        """Every value is spelt just as one of the keys is."""
        values, keys = self.field.read, self.key.read
        if not (isinstance(values, Column) and isinstance(keys, Column)):
            return False
        strays = values.filled & (values.places_in(keys) < 0)
        return not (strays.any() or self.field.aliases or self.key.aliases)


def singular(name: str) -> str:
    if name.endswith("ies"):
        return name[:-3] + "y"
    if name.endswith(("sses", "xes", "ches")):
        return name[:-2]
    return name if name.endswith(("ss", "us")) else name.removesuffix("s")


def entity_named(name: str) -> str | None:
    return next((entity for entity, names in patterns.ENTITIES.items() if names.search(name)), None)


def own_key(table: DraftTable) -> DraftField | None:
    """The column that identifies a row: one named so, or else the first that looks the part."""
    kind = entity_named(table.title) or table.entity

    def is_own(field: DraftField) -> bool:
        stem = _stem(field.words)
        named = stem == _stem(table.title) or (kind and entity_named(stem) == kind)
        return field.called(patterns.OWN_KEY) or bool(named and field.called(patterns.KEY))

    versions = table.find(patterns.MODIFIED, "date") is not None
    named = [f for f in table.fields if is_own(f) and f.variety]
    named = [f for f in named if repeats(f) < 3 or (versions and f.type == "id")]
    unique = [f for f in table.fields if f.type == "id" and f.variety == len(table)]
    unique = [f for f in unique if not (entity_named(f.words) or f.called(patterns.CONTACT))]
    best = min(named, key=lambda f: (not f.called(patterns.OWN_KEY), -f.variety), default=None)
    return best or next((f for f in unique if share(f, lambda cell: "@" in cell) == 0), None)


def find_links(
    deals: DraftTable, others: Sequence[DraftTable], reserved: Collection[DraftField]
) -> list[Link]:
    """One link for each table that a deal can reach, nearest first, as the schema will join."""
    links, reached, taken = [], [deals], {deals.id, *reserved}
    for parent in reached:
        for table in others:
            if table in reached:
                continue
            options = [o for o in _links(parent, table, _keys(table)) if o.field not in taken]
            if parent is deals:
                options += links_to_deals(table, deals)
            if options:
                links.append(max(options, key=lambda link: link.strength))
                reached.append(table)
                taken |= {links[-1].field, links[-1].key}
    return links


def links_to_deals(table: DraftTable, deals: DraftTable) -> list[Link]:
    return list(_links(table, deals, [deals.id] if deals.id else []))


def _keys(table: DraftTable) -> list[DraftField]:
    """A few repeats don't disqualify a key: they are a fault that reading will name."""
    keyable = (f for f in table.fields if f.type in ("id", "category", "text", "number"))
    return [f for f in keyable if f is table.id or f.variety >= 0.9 * len(table) > 0]


def _links(source: DraftTable, target: DraftTable, keys: list[DraftField]) -> Iterator[Link]:
    fields = [f for f in source.fields if f.type not in ("date", "money") and f.variety]
    for key in keys:
        for field in fields:
            kinship = name_similarity(field, target, key)
            needed = _overlap_needed(field, kinship > 0, _is_main(key, target))
            if needed is None:
                continue
            values = loose_ids(texts_of(field.sample))
            found = sum(value in key.loose_ids for value in values) / max(len(values), 1)
            if found >= needed:
                keyed = key is target.id or key.called(patterns.KEY)
                yield Link(source, field, target, key, 4 * found + kinship + keyed)


def _overlap_needed(field: DraftField, akin: bool, main_key: bool) -> float | None:
    """Small integers overlap by chance, so they join only where the names agree."""
    small = share(field, _SMALL_INTEGER.fullmatch) > 0.5
    if akin:
        return 0.5 if small else 0.1
    return 0.8 if main_key and not small and field.variety >= 3 else None


def _is_main(key: DraftField, table: DraftTable) -> bool:
    return key is table.fields[0] or key.called(patterns.KEY) or key.called(patterns.ANY_NAME)


def name_similarity(field: DraftField, target: DraftTable, key: DraftField) -> int:
    """2 if the field is named for the table or its key, 1 if it mentions them."""
    stem = _stem(field.words)
    names = {_stem(target.title), target.entity.replace("_", " ")}
    keyed = key.type != "number" or key.called(patterns.KEY) or key is target.fields[0]
    if not (stem and keyed):
        return 0
    if _is_main(key, target):
        names.add(_stem(key.words))
    if slug(stem) in map(slug, names):
        return 2
    kind = target.entity or entity_named(target.title)
    mentioned = any(name and slug(name) in slug(stem) for name in names)
    sellers = patterns.SELLER.search(stem) and patterns.SELLER.search(target.title)
    akin = mentioned or sellers or (kind and entity_named(stem) == kind)
    # "Product count" mentions products too.
    return int(bool(akin) and (field.type != "number" or field.called(patterns.KEY)))


def _stem(name: str) -> str:
    return singular(" ".join(word for word in name.split() if word not in patterns.KEY_WORDS))


def reconcile(link: Link, salesforce: bool) -> Counter[str]:
    """Alias the values that miss a key only by spelling. Returns those that match nothing."""

    def counts(field: DraftField) -> dict[str, int]:
        column: Categorical = field.values
        return tally(column.map(lambda id: id and long_salesforce_id(id)) if salesforce else column)

    keys = counts(link.key)
    strays = {value: rows for value, rows in counts(link.field).items() if value not in keys}
    spelt: dict[str, list[str]] = {}
    for key in keys if strays else ():
        spelt.setdefault(loose(key), []).append(key)
    for value in list(strays):
        if len(near := spelt.get(loose(value), [])) == 1 and not slug(value).isdigit():
            link.field.aliases[value] = near[0]
            del strays[value]
    return Counter(strays)
