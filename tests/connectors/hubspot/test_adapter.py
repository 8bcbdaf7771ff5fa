"""HubSpot's metadata, scopes, limits and errors, and writing to it."""

import pytest

from oppscore.app.sync import create_fields
from oppscore.base import UserError
from oppscore.connectors.errors import LoginError, RefusedError, UnavailableError
from oppscore.connectors.hubspot import HubSpot
from oppscore.connectors.settings import ConnectionSettings
from oppscore.crm.schema import DEAL
from tests.connectors.hubspot.objects import TYPES, Property, stage_id
from tests.connectors.server import TOKEN, Reply


@pytest.fixture
def adapter(fake):
    with HubSpot(ConnectionSettings(url=fake.url, token=TOKEN)) as opened:
        yield opened


def alter(fake, change):
    """`change` gets each request and its reply, and may return another reply."""
    dispatch = fake.dispatch
    fake.dispatch = lambda request: change(request, reply := dispatch(request)) or reply


def test_types_labels_stages_and_rates_are_the_crms_own(fake, init):
    org, own = fake.org, {"hubspotDefined": None}
    org.stages["Disqualified"] = "lost"  # No deal is in it.
    tiers = {"options": [{"value": "0", "label": "Gold"}]}
    fake.records.objects["deals"].update(
        tier=Property("enumeration", lambda it: it.number % 3, "Kundenstufe", own | tiers),
        modules=Property("enumeration", lambda it: "a;b", "", own | {"fieldType": "checkbox"}),
        budget=Property("number", "Amount", "", own | {"showCurrencySymbol": True}),
        win_score=Property("number", lambda it: it.number, "Win score", own),
    )
    org.edit(org.open_deals()[0], {"Currency": "EUR"})
    fake.rates = [("EUR", 1.25, org.now - 9), ("EUR", 2, org.now + 9999), ("EUR", 1.1, 0)]
    loaded = init()
    config, fields = loaded.config, loaded.config.deal.fields
    assert (fields["tier"].label, fields["tier"].aliases) == ("Kundenstufe", {"0": "Gold"})
    assert [fields[n].type for n in ("tier", "modules", "budget")] == ["category", "list", "money"]
    assert fields["dealstage"].aliases[stage_id("Won")] == "Won"
    assert config.outcome.lost == {"dealstage": ("Lost", "Disqualified")}
    assert (config.deal.currency, config.rates) == ("deal_currency_code", {"EUR": 1.25, "USD": 1})
    assert not fields["deal_currency_code"].aliases
    assert not fields.keys() & {"win_score", "closed_lost_reason"}
    assert "may be personal data: buyer_email, line, plan." in loaded.notes


def test_a_key_that_reads_only_deals_will_do_and_is_told_each_scope(fake, init, caplog):
    fake.lacking = {*TYPES, "currencies"} - {"deals"}
    loaded = init()
    assert list(loaded.config.tables) == [DEAL]
    assert "Not read, being absent or hidden: company, lead" in loaded.notes
    for scope in ("crm.objects.companies.read", "sales-email-read", "settings.currencies.read"):
        assert scope in caplog.text


def test_activities_are_read_even_if_their_properties_are_not_described(fake, init):
    alter(
        fake, lambda request, _: request.path.endswith("/properties/2026-09/tasks") and Reply(404)
    )
    loaded = init()
    assert loaded.config.tables["task"].activity.done == {"hs_task_status": ("COMPLETED",)}
    assert len(loaded.saved("task")) == len(fake.org.live("task"))


def test_a_scope_that_cannot_be_done_without_is_named_with_where_to_add_it(fake, init):
    for deal, currency in zip(fake.org.live(DEAL), ("EUR", "USD"), strict=False):
        fake.org.edit(deal, {"Currency": currency})
    fake.lacking = {"currencies"}
    with pytest.raises(UserError, match=r"several currencies.*currencies\.read.*Service keys"):
        init()
    fake.lacking = {"deals"}
    with pytest.raises(UserError, match=r"crm\.objects\.deals\.read.*Service keys"):
        init()


def test_optional_keys_may_be_absent_and_dates_may_be_milliseconds(fake, init):
    usual = init().saved()
    optional = {"label", "options", "fieldType", "isClosed", "updatedAt", "archived", "category"}

    def plain(given):
        if isinstance(given, dict):
            return {k: plain(v) for k, v in given.items() if k not in optional and v is not None}
        return [plain(it) for it in given] if isinstance(given, list) else given

    deals = fake.records.objects["deals"]
    deals["closedate"] = Property("date", "CloseDate", spell=lambda it: int(it * 1000))
    del deals["createdate"], deals["hs_is_closed"], deals["hs_object_id"]
    alter(fake, lambda _, reply: Reply(reply.status, plain(reply.body)))
    bare = {id: row | {"associatedcontactroles": None} for id, row in usual.items()}
    assert init().saved() == bare


@pytest.mark.parametrize("body", [[], {"results": 3}, {"results": [7]}, {"results": [{"id": []}]}])
@pytest.mark.parametrize("path", ["properties", "pipelines", "objects", "associations"])
def test_an_answer_of_another_shape_is_an_error_that_says_so(fake, adapter, path, body):
    alter(fake, lambda request, _: request.path.startswith(f"/crm/{path}") and Reply(200, body))
    with pytest.raises(UnavailableError, match=r"not as documented|JSON expected") as raised:
        adapter.describe("deal")
    assert raised.value.seconds > 0


def test_a_refused_key_is_final(fake, adapter):
    fake.tokens.clear()
    with pytest.raises(LoginError, match="401"):
        adapter.describe("deal")
    assert len(fake.requests) == 1


def test_calls_keep_within_the_limits_for_ten_seconds_and_for_searches(fake, connect):
    fake.burst, fake.searches_a_second = 20, 5
    poller = connect()
    for _ in range(30):
        poller.poll()
    assert fake.calls > 3 * fake.burst
    assert not fake.limited
    assert poller.adapter.http.quota.allowance == 50_000


@pytest.mark.parametrize(
    ("reply", "seconds"),
    [
        (Reply(429, {"policyName": "TEN_SECONDLY_ROLLING"}), 1),
        (Reply(429, b""), 1),
        (Reply(423, {"category": None}), 2),
        (Reply(477, b"<html></html>", {"Retry-After": 4}), 4),
    ],
)
def test_it_waits_as_hubspot_asks(fake, adapter, waits, reply, seconds):
    alter(fake, lambda *_: len(fake.requests) == 1 and reply)
    assert adapter.describe("company")
    assert waits == [seconds]


def test_a_day_that_is_used_up_is_not_tried_again_at_once(fake, adapter):
    alter(fake, lambda *_: Reply(429, {"policyName": "DAILY"}))
    with pytest.raises(UnavailableError, match="DAILY") as raised:
        adapter.describe("deal")
    assert (raised.value.seconds, len(fake.requests)) == (900, 1)


def test_one_refused_deal_holds_up_no_other(fake, adapter):
    adapter.create_field("win_score", "Win score", None)
    org, (gone, locked, invalid, *others) = fake.org, fake.org.live(DEAL)
    org.delete(gone)
    org.locked[locked.number], org.invalid = 2, {invalid.number}
    scores = {fake.id_of(it): {"win_score": 62} for it in (gone, locked, invalid, *others)}
    refusals = adapter.write(scores | {fake.id_of(others[0]): {"win_score": None}})
    kinds = {fake.id_of(gone): "gone", fake.id_of(invalid): "invalid"}
    assert {id: it.kind for id, it in refusals.items()} == kinds
    assert [it.written["win_score"] for it in (others[0], locked, *others[1:])] == [
        "",
        *["62"] * 37,
    ]
    assert len(fake.requests) < 20


def test_what_refuses_every_write_is_not_looked_for_deal_by_deal(fake, adapter):
    scores = {fake.id_of(it): {"win_score": 62} for it in fake.org.live(DEAL)}
    with pytest.raises(RefusedError, match="win_score"):
        adapter.write(scores)
    fake.lacking = {"writing"}
    with pytest.raises(RefusedError, match=r"crm\.objects\.deals\.write"):
        adapter.write(scores)
    assert len(fake.requests) == 4


def test_a_merged_deals_score_is_not_written_to_its_survivor(fake, adapter):
    adapter.create_field("win_score", "Win score", None)
    loser, survivor, other, *_ = fake.org.live(DEAL)
    assert not adapter.write({fake.id_of(survivor): {"win_score": 80}})
    loser.into = survivor.number
    fake.org.delete(loser)
    refusals = adapter.write({fake.id_of(it): {"win_score": 10} for it in (loser, other)})
    assert {id: it.kind for id, it in refusals.items()} == {fake.id_of(loser): "gone"}
    assert [it.written["win_score"] for it in (survivor, other)] == ["80", "10"]


def test_creating_the_properties_needs_a_scope_and_can_be_repeated(fake, init, adapter):
    config, fake.lacking = init().config, {"schemas"}
    with pytest.raises(UserError, match=r"crm\.schemas\.deals\.write"):
        list(create_fields(config, dry_run=False))
    fake.lacking = set()
    list(create_fields(config, dry_run=False))
    adapter.create_field("win_score", "Win score", None)
    types = {it.name: it.type for it in adapter.describe("deal") if it.name.startswith("win_")}
    assert list(types.values()) == ["number", "string", "string", "text"]
