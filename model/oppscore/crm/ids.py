"""Salesforce writes one id in two ways: 15 characters in reports, 18 in its APIs."""

_SUFFIXES = "ABCDEFGHIJKLMNOPQRSTUVWXYZ012345"


def long_salesforce_id(id: str) -> str:
    """Add the three characters that record a 15-character id's letter case. Other ids pass."""
    if len(id) != 15 or not (id.isascii() and id.isalnum()):
        return id
    return id + "".join(
        _SUFFIXES[sum(letter.isupper() << bit for bit, letter in enumerate(id[start : start + 5]))]
        for start in (0, 5, 10)
    )
