"""What CRMs and their users call things. Each pattern is matched against a name's plain words."""

import re


def whole(*names: str) -> re.Pattern[str]:
    """The name is one of these. Spaces are optional, since some exports drop them."""
    return re.compile(f"^(?:{'|'.join(names).replace(' ', ' ?')})$")


def having(*phrases: str) -> re.Pattern[str]:
    """The name has one of these among its words."""
    return re.compile(rf"\b(?:{'|'.join(phrases).replace(' ', ' ?')})\b")


def row_created(table: str) -> re.Pattern[str]:
    """When a row of this table was made: `Created On`, or `task_created_at` among tasks. The
    deal's own creation, repeated beside a row, says nothing of when the row was added."""
    own = [word for word in table.split() if not re.fullmatch(_DEAL, word)]
    prefix = f"(?:(?:{'|'.join([*own, 'hs', 'record', 'property', 'properties'])}) )*"
    return whole(
        f"{prefix}(?:created?|creation|added|inserted) {_WHEN}",
        f"{prefix}(?:date (?:time )?)?(?:created|added|opened)",
    )


_DEAL = "opportunity|oppty|opp|deal|potential"
_OF_DEAL = f"(?:(?:{_DEAL}|sales) ){{0,2}}"
_WHEN = "(?:date time|date|time|on|at|timestamp|dt)"

# Tables. The first that fits names the entity.
ENTITIES = {
    "line_item": having(
        f"(?:{_DEAL})? ?line items?", f"(?:{_DEAL}) (?:products?|items?|lines?)", "items", "lines"
    ),
    "opportunity": having("opportunities", f"(?:{_DEAL})s?", "pipeline"),
    "account": having(
        "accounts?", "compan(?:y|ies)", "customers?", "clients?", "organi[sz]ations?"
    ),
    "lead": having("leads?"),
    "product": having("products?2?", "skus?"),
}
ASPECT = having(
    "sources?", "types?", "categor(?:y|ies)", "famil(?:y|ies)", "contacts?", "segments?"
)
HISTORY = re.compile(
    r"^(?!.*(?:activit|call|mail|task)).*(?:histor|snapshot|audit|\bchange|\blog\b)"
)
DICTIONARY = having("dictionary", "readme", "metadata", "codebook")
SELLER = having(
    "owners?", "(?:system )?users?", "(?:sales )?(?:agent|rep|person|team)s?", "sellers?"
)

# Keys.
KEY_WORDS = frozenset(("id", "ids", "guid", "uuid", "key", "seq", "number", "no", "code", "ref"))
KEY = re.compile(
    r"\b(?:ids?|guid|uuid|key|seq)$|^id\b|^(?:column|unnamed) \d+$|^(?:index|row(?: ?number)?)$"
    rf"|^(?:{_DEAL}|account|customer|order|invoice|quote|contract) ?(?:number|no|ref)$"
    rf"|(?:{_DEAL}|account|lead|product2?|owner|user|contact|customer|campaign|company|by) ?id$"
)
OWN_KEY = whole("id", "record id", "guid", "uuid", "key", "hs object id")
DEAL_KEY = whole(f"(?:{_DEAL}) (?:id|guid|key|seq|number|no|ref)", f"id (?:{_DEAL})")

# Types.
DATE = re.compile(r"date|\b(?:on|at|time|timestamp|created|modified|updated|closed|since)$|datum")
MONEY = having(
    "amount", "value", "price", "revenue", "cost", "budget", "acv", "arr", "mrr", "tcv", "deal size"
)
RATIO = having("pct", "percent(?:age)?", "ratio", "rate", "score", "count", "index")
CODE = re.compile(r"\b(?:zip|postcode|sic|naics|code|(?:phone|fax)(?: number)?)$")
NOTES = having(
    "notes?", "description", "comments?", "remarks?", "summary", "subject", "details", "message",
    "body", "feedback", "transcript", "memo", "text",
)  # fmt: skip
NEXT_STEP = having("next (?:steps?|action)")

# Fields that mean something to oppscore.
MODIFIED = whole(
    f"(?:(?:hs|date|{_DEAL}) )?(?:last )?(?:modified|updated?|changed)(?: {_WHEN})?",
    f"snapshot(?: {_WHEN})?",
    "as of(?: date)?",
    "system modstamp",
)
CONVERTED = re.compile(r"\b(?:base|converted|(?:home|company|corporate) currency|usd|eur|gbp)$")
CURRENCY = whole(f"(?:{_DEAL}|transaction)? ?currency(?: iso)?(?: code| of value)?", "ccy")
NAME = whole(f"{_OF_DEAL}(?:name|title)", "topic", "opportunity", "deal")
STAGE = whole(f"(?:current |pipeline )?{_OF_DEAL}(?:stage|phase)(?: name| id)?", "step name")
STATUS = having("stage", "status", "state", "outcome", "result")
AMOUNT = whole(
    f"(?:(?:{_DEAL}|total|est|estimated|contract) )*(?:amount|value)(?: usd| eur| gbp)?",
    f"(?:{_DEAL}) size(?: usd)?",
    "(?:est|estimated) revenue(?: base)?",
    "acv|tcv|arr",
)
CREATED = whole(
    f"{_OF_DEAL}(?:created?|creation|open(?:ed)?|engaged?|add(?:ed)?) {_WHEN}",
    f"{_OF_DEAL}(?:date )?(?:created|opened)",
)
CLOSE_DATE = whole(
    f"{_OF_DEAL}(?:(?:expected|est|estimated|target|planned) )?clos(?:e|ing)(?: {_WHEN})?"
)
CLOSED = whole(f"{_OF_DEAL}(?:actual closed?|closed)(?: {_WHEN})?", "date closed", "decision date")
PROBABILITY = whole(f"(?:(?:{_DEAL}|close|win) )?(?:probability|prob)(?: pct| percent)?")

# Outcomes: the fields' names, then their values.
IS_WON = whole("(?:hs )?(?:is )?(?:deal )?(?:closed )?won(?: flag)?", "win")
IS_CLOSED = whole("(?:hs )?(?:is )?(?:deal )?closed")
RESULT = whole("outcome", "result", "label", "target", "converted", "success")
WON = re.compile(r"^(?!.*\bnot\b).*(?:\b|closed)(?:won(?! t\b)|gewonnen|gagnee?|ganad[ao])\b|^win$")
LOST = re.compile(r"(?:\b|closed)(?:lost|verloren|perdue?|perdid[ao])\b|^(?:loss|lose|not won)$")
GIVEN_UP = having("abandoned", "disqualified", "cancell?ed", "no decision", "dead", "qualified out")
NO = frozenset(("false", "0", "no", "n"))

# What is no feature.
PERSONAL = having(
    "(?:first|last|middle|full|given|family|sur|contact|nick) name", "salutation", "street",
    "birth(?: date|day)?", "dob", "ssn", "passport", "iban", "latitude", "longitude",
    "gender", "ethnicity", "religion", "post(?:al)? code", "zip",
)  # fmt: skip
CONTACT = having(
    "e mail", "(?:tele|mobile )?phone", "mobile", "fax", "address", "contact", "website", "url",
    "linked in", "champion", "assistant",
)  # fmt: skip
PEOPLE = re.compile(r"^lead$|\b(?:contact|people|person)\b(?! (?:type|source|category|method))")
PERSON_NAME = whole("(?:lead |contact |person )?(?:first |last |full |fore)?name")
ANY_NAME = re.compile(r"name$|^company$")
AUDIT = having(
    "(?:created|modified|updated) by(?: id)?", "is deleted", "last (?:viewed|referenced)",
    "checksum", "version number", "system modstamp", "last modified",
)  # fmt: skip
DELETED = whole("(?:is )?deleted")
SCORE = having(
    "oppscore", "win (?:score|grade|trend|reasons)", "(?:opportunity|deal|iq|predictive) score",
    "msdyn (?:score|grade|scoretrend)", "(?:opportunity|deal) grade",
)  # fmt: skip
SET_AT_CLOSE = having(
    "(?:loss|lost|won|win|close|closed|closing) (?:reason|notes?|comments?)", "lost to",
    "reason (?:for )?(?:loss|lost|won)", "status reason", "(?:won|lost) (?:date|time|on|at)",
    "actual (?:value|revenue|amount)", "^(?:close|closed|won) (?:value|amount)", "days to close",
    "time to close", "sales cycle", "life cycle days", "contract id", "synced quote",
    "(?:order|invoice|tracking) number", "fiscal",
)  # fmt: skip
CLOSING_DATE = having("clos(?:ed?|ing) date")
FROM_STAGE = having(
    "forecast (?:category|amount)(?: name)?", "expected revenue", "weighted", "probability"
)
LATEST = having("last (?:activity|stage change|contacted)(?: date)?", "date (?:entered|exited)")
CONVERSION = having("(?:is )?converted(?: date)?", "status")
CUSTOMER_STATE = whole("(?:account |customer |relationship )?(?:type|status)", "life cycle stage")
CUSTOMER_TOTALS = having("won", "total revenue", "recent deal", "lifetime value", "customer since")

# The deal's own fields, by the driver that they belong to. The first that fits is taken.
GROUPS = {
    "source": having("(?:lead )?source", "campaign", "channel", "referral"),
    "owner": having(SELLER.pattern.replace(" ?", " "), "manager"),
    "competition": having("competitors?", "competition"),
    "discount": having("discount"),
    "activity": having("activit(?:y|ies)", "meetings?", "calls?", "emails?", "contacted"),
    "account": having("account", "company", "industry", "employees", "annual revenue", "sector"),
    "product": having("products?", "quantity"),
    "timing": having("days", "weeks", "age", "push count"),
}
ACTIONABLE = having(
    "discount(?: pct| percent(?:age)?)?", "next (?:steps?|action)", "decision maker", "demo",
    "proposal sent", "executive sponsor", "trial offered",
)  # fmt: skip

# History tables.
CHANGED_AT = whole(
    f"(?:created?|changed?|edit(?:ed)?|(?:last )?modified|updated|snapshot|event)(?: {_WHEN})?",
    _WHEN,
    "as of(?: date)?",
    "valid from",
)
CHANGED_FIELD = whole("field(?: name| event)?", "property(?: name)?", "attribute")
OLD_VALUE, NEW_VALUE = whole("(?:old|previous) value"), whole("new value")
NEW_STAGE = whole("(?:to|new) stage")
STAGE_LABEL = whole("master label", "api name", "(?:stage )?(?:name|label)", "stage")
CHANGE_TIME = whole(f"(?:changed?|edit(?:ed)?|snapshot|event) {_WHEN}", "as of(?: date)?")
