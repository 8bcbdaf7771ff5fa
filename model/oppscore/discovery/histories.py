"""Tables that hold a deal's past rather than something related to it."""

from pathlib import Path

from oppscore.crm.files import History
from oppscore.discovery import vocabulary as patterns
from oppscore.discovery.draft import DraftField, DraftTable
from oppscore.discovery.kinds import repeats, share
from oppscore.discovery.links import links_to_deals


def as_history(
    table: DraftTable, deals: DraftTable, stage: DraftField | None, file: Path
) -> History | None:
    """A history names a deal and a time in each row, and repeats the deal's own fields."""
    link = max(links_to_deals(table, deals), key=lambda link: link.strength, default=None)
    time = table.find(patterns.CHANGE_TIME, "date") or table.find(patterns.CHANGED_AT, "date")
    if link is None or time is None:
        return None
    history = History(file=file, deal=link.field.header, time=time.header, dialect=table.dialect)
    field, old, new = map(
        table.find, (patterns.CHANGED_FIELD, patterns.OLD_VALUE, patterns.NEW_VALUE)
    )
    if field and new:
        headers = {"field": field.header, "new": new.header, "old": old and old.header}
        return history.model_copy(update=headers)
    columns = _shared(table, deals, {link.field.header, time.header})
    if stage and stage.name not in columns and (moved := table.find(patterns.NEW_STAGE)):
        columns[stage.name] = moved.header
    staged = stage is not None and stage.name in columns and _agree(table, columns, stage)
    if (staged and repeats(link.field) > 1) or (columns and patterns.HISTORY.search(table.title)):
        return history.model_copy(update={"columns": columns})
    return None


def _agree(table: DraftTable, columns: dict[str, str], stage: DraftField) -> bool:
    """Tasks have a status too, but not the deals' own."""
    own = next(field for field in table.fields if field.header == columns[stage.name])
    return share(own, set(stage.distinct).__contains__) >= 0.5


def _shared(table: DraftTable, deals: DraftTable, own: set[str]) -> dict[str, str]:
    """The deal's fields that the table has too, but for those that describe a row itself."""
    changing = {
        field.name: (field.header, field.name)
        for field in deals.fields
        if field.type != "id" and field is not deals.modified
        if not (field.called(patterns.AUDIT) or field.called(patterns.CREATED))
    }
    return {name: h for name, h in table.sheet.match(changing).items() if h not in own}
