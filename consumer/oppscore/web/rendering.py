"""Templates, and how they write figures and addresses. They escape all that they are given."""

import re
from datetime import date, timedelta
from typing import Annotated, Any
from urllib.parse import quote, urlencode

from fastapi import Depends, Request
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from oppscore.app.overview import Overview
from oppscore.app.query import Query
from oppscore.app.short_numbers import abbreviated
from oppscore.features.labels import words
from oppscore.web import charts


def version(request: Request) -> str:
    """It changes whenever a page may have."""
    return f"{request.app.state.feed.changed_at}-{request.app.state.reports.changed_at}"


async def _overview(request: Request) -> Overview:
    # The version is taken first, so a change while the page is made brings another refresh.
    request.state.version = version(request)
    overview: Overview = request.app.state.feed.overview
    return overview


Current = Annotated[Overview, Depends(_overview)]


def page(request: Request, name: str, status: int = 200, **values: Any) -> HTMLResponse:
    template = _templates.get_template(f"{name}.html")
    values |= {"feed": request.app.state.feed, "version": request.state.version}
    return HTMLResponse(template.render(values), status)


def link(path: str, query: Query, **changes: Any) -> str:
    """The address of a view, with some of its parts changed. None removes one."""
    parts = query.model_dump(exclude_defaults=True) | changes
    kept = {name: value for name, value in parts.items() if value is not None}
    return f"{path}?{urlencode(kept)}" if kept else path


def day(when: date | None) -> str:
    return f"{when.day} {when:%b %Y}" if when else ""


def points(change: float) -> str:
    """A difference of probabilities, with its sign."""
    rounded = round(100 * change)
    return f"{rounded:+}".replace("-", "\N{MINUS SIGN}") if rounded else "0"


def percent(share: float | None) -> str:
    return "" if share is None else f"{share:.0%}"


def count(number: float, noun: str) -> str:
    return f"{number:,.0f} {noun}{'' if number == 1 else 's'}"


def with_code(message: str) -> Markup:
    """Messages put commands and field names in backticks."""
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(message))))


_templates = Environment(
    loader=PackageLoader("oppscore.web"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
# Each call of a macro copies the globals, so they are only those that pages use.
_templates.globals = {"link": link, "charts": charts, "dict": dict}
_templates.filters |= {it.__name__: it for it in (day, points, percent, count, with_code)}
_templates.filters |= {
    "short": abbreviated,
    "title_case": words,
    "plus_days": lambda when, days: when + timedelta(days),
    "whole": lambda number: "" if number is None else f"{number:,.0f}",
    "deal_path": lambda id: f"/deals/{quote(id, safe='')}",
}
