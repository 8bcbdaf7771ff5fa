"""The pages.

Those that only compute are `async`, so they run in turn. Threads would share one lock and one
interpreter, and only make the slowest answers slower.
"""

from typing import Annotated, get_args

import fastapi
from fastapi import Request
from fastapi.responses import HTMLResponse, PlainTextResponse, Response
from pydantic import Field

from oppscore.app import forecast_words
from oppscore.app.crm_links import deal_url
from oppscore.app.models import list_models, report_html
from oppscore.app.moves import moves_of
from oppscore.app.overview import NotFoundError
from oppscore.app.query import Focus, Query
from oppscore.app.reports import BACKTESTS, Period
from oppscore.base import UserError
from oppscore.web.guard import READY
from oppscore.web.rendering import Current, page, version

router = fastapi.APIRouter(include_in_schema=False)

PAGE_SIZE = 50
LIST_SIZE = 6
_SET = "set."  # Before a field's name, in the what-if form.
# A report has its styles inline, and needs nothing else.
_REPORT_POLICY = "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'; sandbox"


class Page(Query):
    page: int = Field(1, ge=1, exclude=True)


@router.get("/")
async def pipeline(
    request: Request, overview: Current, query: Annotated[Page, fastapi.Query()]
) -> Response:
    start = (query.page - 1) * PAGE_SIZE
    listing, choices = overview.listing(query, start, PAGE_SIZE), overview.choices()
    return page(request, "pipeline", query=query, listing=listing, choices=choices, start=start)


@router.get("/attention")
async def attention(
    request: Request, overview: Current, owner: str = "", stage: str = ""
) -> Response:
    query = Query(owner=owner, stage=stage)
    lists = {
        focus: overview.listing(query.model_copy(update={"focus": focus}), 0, LIST_SIZE)
        for focus in get_args(Focus)
    }
    return page(request, "attention", query=query, lists=lists, choices=overview.choices())


@router.get("/deals/{id:path}")
async def deal(request: Request, overview: Current, id: str) -> Response:
    given = request.query_params.items()
    changes = {name.removeprefix(_SET): it for name, it in given if name.startswith(_SET) and it}
    try:
        view, refusal = overview.deal(id, changes), None
    except UserError as error:  # If the deal itself is at fault, this raises it again.
        view, refusal = overview.deal(id, {}), str(error)
    score = view.explanation
    return page(
        request,
        "deal",
        400 if refusal else 200,
        view=view,
        history=view.curve,
        moves=moves_of(overview.config, view.curve.points),
        all_moves=request.query_params.get("moves") == "all",
        reasons={it.group: it.reason for it in score.positive + score.negative},
        changes=changes,
        refusal=refusal,
        crm_url=deal_url(overview.config, score.opportunity_id),
    )


@router.get("/forecast")
def forecast(request: Request, overview: Current, period: Period = "month") -> Response:
    job = request.app.state.reports.forecast(period)
    return page(
        request, "forecast", job=job, period=period, words=forecast_words, backtests=BACKTESTS
    )


@router.get("/accuracy")
def accuracy(request: Request, overview: Current) -> Response:
    return page(request, "accuracy", job=request.app.state.reports.accuracy())


@router.get("/models")
def models(request: Request, overview: Current, candidate: str | None = None) -> Response:
    found = list_models(request.app.state.feed.registry)[::-1]
    if candidate and candidate not in (it.model for it in found):
        raise NotFoundError("There is no such model. See `oppscore models list`.")
    job = candidate and request.app.state.reports.grade_changes(candidate)
    return page(request, "models", models=found, candidate=candidate, job=job)


@router.get("/models/{id}/report")
def report(request: Request, id: str) -> Response:
    try:
        html = report_html(request.app.state.feed.registry, id)
    except UserError as error:
        raise NotFoundError(str(error)) from None
    return HTMLResponse(html, headers={"Content-Security-Policy": _REPORT_POLICY})


@router.get("/version")
async def newest(request: Request) -> Response:
    return PlainTextResponse(version(request))


@router.get(READY)
async def ready(request: Request) -> Response:
    is_current = request.app.state.feed.trouble is None
    return PlainTextResponse(*(("yes\n", 200) if is_current else ("no\n", 503)))
