"""Numbers as people write them: $22,700.00, 1.234,5 €, (300), 12%."""

import re
import unicodedata
from collections.abc import Iterable
from typing import NamedTuple

from oppscore.crm.files import DecimalMark
from oppscore.crm.values import LARGEST_NUMBER
from oppscore.exports.labels import ABSENT
from oppscore.exports.sheet import CellError

_SIGNS = {"$": "USD", "US$": "USD", "€": "EUR", "£": "GBP", "¥": "JPY", "₹": "INR", "R$": "BRL"}
_CODES = (
    "AED ARS AUD BRL CAD CHF CLP CNY COP CZK DKK EGP EUR GBP HKD HUF IDR ILS INR JPY KES KRW MXN "
    "MYR NGN NOK NZD PEN PHP PKR PLN QAR RON RUB SAR SEK SGD THB TRY TWD UAH USD VND ZAR"
)
_UNIT = rf"[A-Z]{{0,2}}[$£¥\u20a0-\u20bf]|{_CODES.replace(' ', '|')}|kr\.?|zł|Kč|Fr\."
_NUMBER = re.compile(
    rf"(?P<open>\()?(?P<sign>[-+])? ?(?P<before>{_UNIT})? ?(?P<inner>[-+(])?"
    r"(?P<digits>[.,]?\d(?:[\d.,' ]*\d)?\.?)(?P<exponent>[eE][-+]?\d+)?"
    rf"(?P<trailing>-)? ?(?P<after>%|{_UNIT})?(?P<close>\))?",
    re.ASCII,
)
_SPELLINGS: dict[DecimalMark, re.Pattern[str]] = {
    # Groups of two are India's: 12,34,567.
    ".": re.compile(r"(?:\d*|[1-9]\d{0,2}(?:[,' ]\d{2,3})*[,' ]\d{3})(?:\.\d*)?"),
    ",": re.compile(r"(?:\d*|[1-9]\d{0,2}(?:[.' ]\d{3})+)(?:,\d+)?"),
}
_PLAIN = re.compile(r"[-\d.\n]*", re.ASCII)
_DOUBTFUL = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")
_LOOKALIKES = {0x2212: "-", 0x2019: "'"}


class Figure(NamedTuple):
    """A cell's value under each decimal mark that can read it, and its % or currency."""

    point: float | None
    comma: float | None
    unit: str | None


def figure(cell: str) -> Figure | None:
    if not cell.isascii():
        cell = unicodedata.normalize("NFKC", cell).translate(_LOOKALIKES)
    found = _NUMBER.fullmatch(cell) if len(cell) < 64 else None
    if not found or ("(" in cell) != (")" in cell):
        return None
    opening, sign, before, inner, digits, exponent, trailing, after, _ = found.groups()
    minus = "-" if opening or trailing or sign == "-" or inner in ("-", "(") else ""
    point, comma = (_value(minus, digits, exponent or "", mark) for mark in _SPELLINGS)
    unit = before or after
    if point is not None and comma is not None and (unit or exponent):
        # Prices have no third decimal; percentages and mantissas have no thousands.
        small = unit == "%" or exponent is not None
        grouped = abs(point) > abs(comma)
        if point != comma:
            point, comma = (None, comma) if grouped == small else (point, None)
    if point is None and comma is None:
        return None
    return Figure(point, comma, unit and currency_code(unit))


def _value(minus: str, digits: str, exponent: str, mark: DecimalMark) -> float | None:
    if not _SPELLINGS[mark].fullmatch(digits):
        return None
    whole, _, fraction = digits.partition(mark)
    value = float(f"{minus}{whole.translate(_GROUPING) or 0}.{fraction}{exponent}")
    return value if abs(value) < LARGEST_NUMBER else None


_GROUPING = dict.fromkeys(map(ord, ".,' "))


def currency_code(sign: str) -> str:
    return _SIGNS.get(sign, sign)


def plain_numbers(cells: list[str]) -> list[float | None] | None:
    """The quick way, for a column as a program writes it. None if it needs a closer look."""
    joined = "\n".join(cells)
    if not _PLAIN.fullmatch(joined):
        return None
    if "." in joined and all(_DOUBTFUL.fullmatch(cell) for cell in cells if "." in cell):
        return None
    try:
        numbers = [float(cell) if cell else None for cell in cells]
    except ValueError:
        return None
    return numbers if max(map(abs, filter(None, numbers)), default=0) < LARGEST_NUMBER else None


def figures(cells: list[str]) -> list[Figure | None]:
    found = [None if cell in ABSENT else figure(cell) for cell in cells]
    for cell, read in zip(cells, found, strict=True):
        # An accountant's zero, "$ -", is as empty as "-".
        if read is None and cell not in ABSENT and cell.strip("$€£ ") != "-":
            raise CellError(cell, "is not a number. Correct the cell, or change the field's type.")
    return found


def marks_shown(found: Iterable[Figure | None]) -> list[DecimalMark]:
    """The decimal marks that some value could not be read without, the commoner first."""
    shown: list[DecimalMark] = [
        "." if comma is None else ","
        for point, comma, _ in filter(None, found)
        if point is None or comma is None
    ]
    return sorted(set(shown), key=lambda mark: (-shown.count(mark), mark != "."))
