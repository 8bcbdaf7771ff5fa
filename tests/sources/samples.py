"""Messages in each vendor's documented shape, and configs for them. No encoder made these."""

from tests.sources.harness import NOON, config

DEAL = "006Qr00000aBc45IAC"
SALESFORCE = config("""
crm = "salesforce"
outcome = { won = { StageName = ["Closed Won"] }, lost = { StageName = ["Closed Lost"] } }
[tables.opportunity.fields]
StageName = { type = "category" }
Amount = { type = "money" }
NextStep = { type = "text" }
Description = { type = "text" }
Minutes__c = { type = "text", exclude = "not wanted" }
CloseDate = { type = "date" }
Demo__c = { type = "date" }
Seats__c = { type = "number" }
AccountId = { type = "link", to = "account" }
[tables.account.fields]
BillingCity = { type = "category" }
BillingCountry = { type = "category" }
[tables.lead.fields]
ConvertedOpportunityId = { type = "link", to = "opportunity" }
Rating = { type = "category" }
[tables.partner]
names = ["Partner__c"]
""")


def change(kind="UPDATE", fields=(), *, entity="Opportunity", ids=(DEAL,), **header):
    header = {
        "entityName": entity,
        "recordIds": list(ids),
        "changeType": kind,
        "changeOrigin": "com/salesforce/api/soap/63.0;client=SfdcInternalAPI/",
        "transactionKey": "00051c2e-aaaa-bbbb-cccc-0123456789ab",
        "sequenceNumber": 2,
        "commitTimestamp": NOON,
        "commitNumber": 1780315200987654321,
        "commitUser": "005Qr00000UserAIAR",
    } | header
    return {"ChangeEventHeader": header, **dict(fields)}


# One edit in three shapes: the stage moves, the next step is cleared, the amount is left alone.
COMETD = {
    "channel": "/data/OpportunityChangeEvent",
    "data": {
        "schema": "Zq81mNb3Lk0pXw7cVt5yRg",
        "event": {"replayId": 8812},
        "payload": change(
            fields={"StageName": "Proposal", "CloseDate": "2026-09-30", "NextStep": None}
        ),
    },
}
PUBSUB = change(
    fields={"StageName": "Proposal", "Amount": None, "CloseDate": 1790726400000, "NextStep": None},
    changedFields=["StageName", "CloseDate", "NextStep"],
    nulledFields=["NextStep"],
    diffFields=[],
)
CONFLUENT = change(
    fields={
        "Id": DEAL,
        "ReplayId": "8812",
        "StageName": "Proposal",
        "Amount": None,
        "CloseDate": 20726,
        "NextStep": None,
        "_ObjectType": "OpportunityChangeEvent",
        "_EventType": "Zq81mNb3Lk0pXw7cVt5yRg",
    },
    changedFields=["StageName", "CloseDate", "NextStep"],
)

GUID = "7c9e6679-7425-40de-944b-e07fc1f90ae7"
OTHER_GUID = "16fd2706-8baf-433b-82eb-8c7fada847da"
NO_GUID = "00000000-0000-0000-0000-000000000000"
DYNAMICS = config("""
crm = "dynamics"
outcome = { won = { statecode = ["Won"] }, lost = { statecode = ["Lost"] } }
[tables.opportunity.fields]
statecode = { type = "category", aliases = { 0 = "Open", 1 = "Won", 2 = "Lost" } }
estimatedvalue = { type = "money" }
estimatedclosedate = { type = "date" }
description = { type = "text" }
new_regions = { type = "list", aliases = { 1 = "EMEA", 2 = "APAC" } }
""")


def typed(kind, **parts):
    return {"__type": f"{kind}:http://schemas.microsoft.com/xrm/2011/Contracts", **parts}


def pairs(values):
    return [{"key": key, "value": value} for key, value in values.items()]


def entity(id=GUID, name="opportunity", /, **attributes):
    return typed("Entity", Id=id, LogicalName=name, Attributes=pairs(attributes))


def reference(id=GUID, name="opportunity"):
    return typed("EntityReference", Id=id, LogicalName=name, Name=None)


def choice(code):
    return typed("OptionSetValue", Value=code)


def context(message, parameters, **more):
    return {
        "MessageName": message,
        "PrimaryEntityName": "opportunity",
        "PrimaryEntityId": GUID,
        "Stage": 40,
        "Mode": 1,
        "OperationCreatedOn": f"/Date({NOON + 1000}+0000)/",
        "InputParameters": pairs(parameters),
        "PreEntityImages": [],
        "PostEntityImages": [],
        "ParentContext": None,
    } | more


UPDATE = context(
    "Update",
    {
        "Target": entity(
            estimatedvalue=typed("Money", Value=7250.25),
            salesstage=choice(1),
            new_regions=[choice(2), choice(1)],
            parentaccountid=reference(OTHER_GUID.upper(), "account"),
            estimatedclosedate="/Date(1790726400000)/",
            description=None,
            decisionmaker=True,
            modifiedon=f"/Date({NOON}-0700)/",
        )
    },
)
CLOSE = entity(
    NO_GUID,
    "opportunityclose",
    opportunityid=reference(),
    actualend="/Date(1790726400000)/",
    actualrevenue=typed("Money", Value=7000),
)
WIN = context("Win", {"OpportunityClose": CLOSE, "Status": choice(3)}, PrimaryEntityId=NO_GUID)

HUBSPOT = config("""
crm = "hubspot"
outcome = { won = { dealstage = ["closedwon"] }, lost = { dealstage = ["closedlost"] } }
[tables.opportunity.fields]
dealstage = { type = "category" }
amount = { type = "money" }
createdate = { type = "date" }
demo_on = { type = "date" }
company = { type = "link", to = "account" }
[tables.account.fields]
industry = { type = "category" }
[tables.line_item.fields]
deal = { type = "link", to = "opportunity" }
""")


def notice(kind, after=0, **more):
    return {
        "eventId": 3141,
        "subscriptionId": 59,
        "portalId": 2653,
        "appId": 58,
        "occurredAt": NOON + after,
        "subscriptionType": kind,
        "attemptNumber": 0,
    } | more


def edit(name, value, after=0, id=41000000007):
    return notice("deal.propertyChange", after, objectId=id, propertyName=name, propertyValue=value)


def association(kind, start, end, after=0, *, removed=False, primary=True):
    return notice(
        f"{kind.split('_TO_')[0].lower()}.associationChange",
        after,
        associationType=kind,
        fromObjectId=start,
        toObjectId=end,
        associationRemoved=removed,
        isPrimaryAssociation=primary,
    )


MERGE = notice(
    "deal.merge",
    9000,
    objectId=41000000007,
    primaryObjectId=41000000007,
    mergedObjectIds=[41000000008],
    newObjectId=41000000009,
    numberOfPropertiesMoved=3,
)

DATABASE = config("""
outcome = { won = { stage = ["won"] }, lost = { stage = ["lost"] } }
[tables.opportunity]
id = "id"
modified = "changed"
names = ["pipeline"]
[tables.opportunity.fields]
id = { type = "id" }
changed = { type = "date" }
stage = { type = "category" }
value = { type = "money" }
due = { type = "date" }
notes = { type = "text" }
account_id = { type = "link", to = "account" }
[tables.account]
id = "id"
[tables.account.fields]
id = { type = "id" }
sector = { type = "category" }
staff = { type = "number" }
""")


def envelope(op, after=None, before=None, table="pipeline", **source):
    source = {"connector": "postgresql", "table": table, "ts_ms": NOON, "lsn": 5000} | source
    return {"before": before, "after": after, "source": source, "op": op, "ts_ms": NOON + 180}


COLUMNS = [
    {"field": "id", "type": "int32"},
    {
        "field": "value",
        "type": "bytes",
        "name": "org.apache.kafka.connect.data.Decimal",
        "parameters": {"scale": "2", "connect.decimal.precision": "12"},
    },
    {"field": "due", "type": "int32", "name": "io.debezium.time.Date"},
    {"field": "changed", "type": "int64", "name": "io.debezium.time.MicroTimestamp"},
]
ROW = {"id": 7, "value": "CxAh", "due": 20726, "changed": NOON * 1000}
PLAIN_ROW = {"id": 7, "value": 7250.25, "due": "2026-09-30", "changed": "2026-06-01T12:00:00Z"}
WITH_SCHEMA = {
    "schema": {
        "type": "struct",
        "name": "erp.public.pipeline.Envelope",
        "fields": [
            {"field": side, "type": "struct", "fields": COLUMNS} for side in ("before", "after")
        ],
    },
    "payload": envelope("u", ROW),
}
FLATTENED = {
    "schema": {"type": "struct", "name": "erp.public.pipeline.Value", "fields": COLUMNS},
    "payload": ROW | {"__op": "u", "__deleted": "false", "__source_ts_ms": NOON, "__lsn": 5000},
}
AIRBYTE = {
    "_airbyte_ab_id": "9b2f7c1e-0000-4000-8000-00000000abcd",
    "_airbyte_stream": "Opportunity",
    "_airbyte_emitted_at": NOON + 900_000,
    "_airbyte_data": {
        "Id": DEAL,
        "Amount": 7250.25,
        "IsDeleted": False,
        "SystemModstamp": "2026-06-01T12:00:00.000+0000",
    },
}
CLOUD_EVENT = {
    "specversion": "1.0",
    "id": "evt-88",
    "source": "/sales",
    "type": "org.acme.opportunity.updated",
    "subject": "D-7",
    "time": "2026-06-01T14:00:00+02:00",
    "data": {"value": 7250.25},
}
