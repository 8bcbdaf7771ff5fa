"""Exports written for a test, and what `init` makes of them."""

import csv
import random
import tomllib

from oppscore.crm.schema import Schema
from oppscore.discovery.survey import discover
from oppscore.discovery.writing import config_text

STAGES = ("Won", "Lost", "Qualify", "Propose")


def write(name, rows):
    with open(name, "w", encoding="utf-8", newline="") as file:  # noqa: PTH123
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)


def deals(count=200, **columns):
    """Each column is a function of the row's number, its stage and a random generator."""
    chance = random.Random(0)
    return [
        {"deal_id": f"D-{n}", "stage": stage, "amount": chance.randrange(100, 9000)}
        | {name: cell(n, stage, chance) for name, cell in columns.items()}
        for n in range(count)
        for stage in [STAGES[n % 4]]
    ]


def init(folder, **options):
    """The schema as it is read back from the config's text, and the notes."""
    findings = discover([folder], folder, **options)
    schema = Schema.model_validate(tomllib.loads(config_text(findings)))
    assert schema.model_dump() == findings.schema.model_dump()
    return schema, "\n".join(findings.notes)


def features(table):
    return {name for name, field in table.fields.items() if not field.exclude}
