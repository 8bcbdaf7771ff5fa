"""What reasons call fields and tables."""

import re
from functools import lru_cache

from oppscore.crm.schema import DEAL, Field
from oppscore.features.phrases import lowered

# On a related table, these labels would not say whose they are.
_VAGUE = ("type", "status", "source", "rating", "description", "category", "size", "amount")


def label_of(entity: str, name: str, field: Field) -> str:
    label = re.sub(r"(?i)(?<=\w) (id|seq|key)$", "", field.label or words(field.column or name))
    if field.label:
        return label
    if entity != DEAL and label == "Name":
        return row_label(entity)
    is_vague = entity != DEAL and label.lower() in _VAGUE
    return f"{row_label(entity)} {lowered(label)}" if is_vague else label


def row_label(entity: str) -> str:
    """What one of a table's rows is called: `opportunity_contact_role` is `Contact role`."""
    return words(re.sub(r"(?i)^(opportunity|deal)_?(?=\w{3})|(?<=[a-z])2$", "", entity))


@lru_cache(maxsize=4096)
def words(name: str) -> str:
    """`NumberOfEmployees__c` or `number_of_employees`, as `Number of employees`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", name.removesuffix("__c"))
    text = " ".join(word if word.isupper() else word.lower() for word in spaced.split())
    return text[:1].upper() + text[1:] or name
