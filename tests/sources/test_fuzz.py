"""Whatever arrives, a decoder and Intake give events or a dead letter. FUZZ_ROUNDS runs longer."""

import os
from collections import Counter
from random import Random

import orjson
import pytest

from oppscore.base import UserError
from oppscore.crm import records
from oppscore.crm.events import MAX_MESSAGE_BYTES, BadEventError, Event
from oppscore.crm.intake import Intake
from oppscore.crm.state import State
from oppscore.sources.formats import FORMATS, decoder, file_source
from oppscore.sources.settings import Source
from tests.sources import samples as s
from tests.sources.harness import NOON, brief, decode, raw

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "2500"))
SECRET = "hunter2 said"
SEEDS = {
    "salesforce": (
        s.SALESFORCE,
        [
            s.COMETD,
            s.PUBSUB,
            s.CONFLUENT,
            s.change("CREATE", {"BillingAddress": {"City": {"string": "Lyon"}}}, entity="Account"),
            s.change(fields={"Description": {"diff": "x"}, "Demo__c": NOON}),
        ],
    ),
    "dynamics": (
        s.DYNAMICS,
        [
            s.UPDATE,
            s.WIN,
            s.context("Create", {"Target": s.entity()}, PostEntityImages=s.pairs({"A": s.CLOSE})),
            s.context("UpdateMultiple", {"Targets": {"Entities": [s.entity(name="A")]}}),
            s.context("SetState", {"EntityMoniker": s.reference(), "State": s.choice(0)}),
            s.context("Merge", {"Target": s.reference(), "UpdateContent": s.entity(name="A")}),
        ],
    ),
    "hubspot": (
        s.HUBSPOT,
        [
            [s.edit("amount", "7"), s.edit("demo_on", str(NOON))],
            [s.association("DEAL_TO_COMPANY", 1, 2), s.MERGE],
            s.notice("object.creation", objectId=1, objectTypeId="0-3"),
        ],
    ),
    "debezium": (
        s.DATABASE,
        [
            s.WITH_SCHEMA,
            s.FLATTENED,
            s.envelope("c", s.ROW | {"value": {"scale": 2, "value": "CxAh"}, "deleted": 0}),
            s.envelope("d", before={"id": 7}, lsn=None, file="bin.000012", pos=4, scn="5"),
        ],
    ),
    "rows": (
        s.DATABASE,
        [
            s.AIRBYTE,
            s.CLOUD_EVENT,
            s.CLOUD_EVENT | {"data": None, "data_base64": "e30="},
            [s.ROW | {"value": 5, "_ab_cdc_deleted_at": None, "_ObjectType": "pipeline"}],
            s.PLAIN_ROW | {"attributes": {"type": "Account", "url": ""}},
        ],
    ),
    "events": (
        s.DATABASE,
        [{"entity": "account", "id": "1", "op": "patch", "time": "2026-06-01", "fields": s.ROW}],
    ),
}
ODD = [
    *(None, True, False, 0, -1, 7, 0.5, 1e308, -1e308, 2**63, -(2**63), 2**64 - 1, NOON * 10**6),
    *("", " ", "0", "²", "\0", "é" * 600, "0x1", "*", "a.b", "NaN", "9" * 5000, SECRET),
    *("/Date(9999999999999999999)/", "0001-01-01T00:00:00+14:00", "9999-12-31T23:59:59-14:00"),
    *(-62135596800000, 253402300799999, [], {}, [None], [[]], [{}], {"": {}}, [SECRET]),
]


def places(value):
    """Every (container, key) in a JSON value."""
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


def mutate_json(data, random, donors):
    root = [orjson.loads(data)]
    for _ in range(random.randint(1, 3)):
        holder, key = random.choice(list(places(root)))
        donor, name = random.choice(donors)
        graft = orjson.loads(orjson.dumps(random.choice([donor[name], random.choice(ODD)])))
        move = random.random()
        if move < 0.2 and holder is not root:
            del holder[key]
        elif move < 0.4 and isinstance(holder, dict):
            holder[str(name)] = graft
        else:
            holder[key] = graft
    return orjson.dumps(root[0])


def mutate_bytes(data, random):
    start = random.randrange(len(data))
    end = start + random.choice([0, 1, 1, 1, 4, len(data)])
    return data[:start] + random.randbytes(random.choice([0, 1, 1, 9])) + data[end:]


def mutants(seeds, random):
    donors, texts = list(places(seeds)), list(map(orjson.dumps, seeds))
    names = ["ce_specversion", "ce_type", "ce_subject", "ce_time", "source.entity"]
    for _ in range(ROUNDS):
        data, key = random.choice(texts), mutate_json(b'{"id": 7}', random, donors)
        value = random.choices(
            [mutate_json(data, random, donors), mutate_bytes(data, random), None], [16, 3, 1]
        )[0]
        some = random.sample(names, random.choice([0, 0, 0, 3]))
        headers = tuple((name, random.choice([None, b"1.0", b"\xff", key])) for name in some)
        yield raw(value, random.choice([None, key, mutate_bytes(key, random)]), headers=headers)


def survives(source, schema, messages):
    """For each message, whether it was accepted. Accepted events must be fit to send and store."""
    read, intake = decoder(source, schema), schema and Intake(schema)
    state = schema and State(schema, keep_past=False)
    for message in messages:
        try:
            events = [intake.normalize(event) if intake else event for event in read(message)]
        except BadEventError:
            yield False
            continue
        sent = [Event.parse(event.dump()) for event in events]
        assert [event.dump() for event in sent] == [event.dump() for event in events]
        for changes, _ in state.changes_of(sent).values() if state else ():
            table = state.tables[changes.fields.entity]
            state.apply(changes)
            stored = records.encode(table.extract(table.ids.find(changes.ids)))
            again = records.decode(schema, table.fields, changes.ids, stored).changes
            assert records.encode(again).to_bytes() == stored.to_bytes()
        yield True


@pytest.mark.parametrize("configured", [True, False])
@pytest.mark.parametrize("format", FORMATS)
def test_mutated_message_yields_events_or_a_dead_letter(format, configured):
    schema, seeds = SEEDS[format]
    messages = mutants(seeds, Random(f"{format} {configured}"))
    source = Source(topic="erp.pipeline", format=format)
    accepted = Counter(survives(source, schema if configured else None, messages))
    assert min(accepted[True], accepted[False]) > ROUNDS / 20


@pytest.mark.parametrize(
    ("format", "message"),
    [
        ("salesforce", s.change(fields={"Amount": SECRET})),
        ("salesforce", s.change(commitTimestamp=SECRET)),
        ("dynamics", s.context("Update", {"Target": s.entity(modifiedon=SECRET)})),
        ("dynamics", s.context("Update", {"Target": SECRET})),
        ("hubspot", s.edit("demo_on", SECRET)),
        ("debezium", s.envelope("c", {"id": 1, "value": {"scale": 2, "value": SECRET}})),
        ("rows", s.AIRBYTE | {"_airbyte_emitted_at": SECRET}),
        ("rows", f'{{"id": {SECRET}}}'.encode()),
    ],
)
def test_dead_letter_never_quotes_a_value(format, message):
    schema = SEEDS[format][0]
    with pytest.raises(BadEventError) as error:
        list(map(Intake(schema).normalize, decode(format, message, schema=schema)))
    assert "hunter2" not in str(error.value)


@pytest.mark.parametrize("format", FORMATS)
def test_message_past_a_limit_is_refused(format):
    with pytest.raises(BadEventError, match="the limit is 1,048,576"):
        decode(format, b" " * (MAX_MESSAGE_BYTES + 1))
    with pytest.raises(BadEventError):
        decode(format, b"[" * 400_000 + b"]" * 400_000)


@pytest.mark.parametrize("depth", [40, 200, 500])
def test_deep_field_or_schema_is_refused(depth):
    field = b'{"id": 1, "deep": %s}' % (b"[" * depth + b"]" * depth)
    schema = b'{"payload": {}, "schema": %s}' % (b'{"fields": [' * depth + b"{}" + b"]}" * depth)
    for message in (field, schema):
        with pytest.raises(BadEventError, match=r"nested more than 32 deep|recursion limit"):
            decode("rows", message)


def test_file_takes_the_options_of_its_formats_source():
    configured = [Source(topic="erp.accounts", format="debezium", scales={"amount": 2})]
    read = decoder(file_source("debezium", configured), None)
    row = {"id": 1, "amount": 7250.25}
    assert brief(read(raw(row | {"amount": "CxAh"}))) == [("opportunity", "1", "upsert", row)]
    with pytest.raises(UserError, match="The formats are events, salesforce"):
        file_source("sugar")
