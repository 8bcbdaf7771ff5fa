"""Which of Kafka's errors no retry will mend, and what to do about each."""

from oppscore.base import UserError
from oppscore.transport.client import OutageError

_LOGIN = "Check kafka.sasl, kafka.username and OPPSCORE_KAFKA__PASSWORD."
_RIGHTS = "Grant the rights listed in docs/kafka.md."
NEEDS_TRANSACTIONS = (
    "oppscore needs a broker with transactions (Kafka 2.5 or later). With fewer than three "
    "brokers, lower transaction.state.log.replication.factor and transaction.state.log.min.isr."
)

# By the protocol's error code, which both clients report.
_REMEDIES = {
    10: "Raise the topic's max.message.bytes.",
    26: "Set kafka.session_seconds within the broker's group.min.session.timeout.ms and its max.",
    29: _RIGHTS,
    30: _RIGHTS,
    31: _RIGHTS,
    33: _LOGIN,
    34: _LOGIN,
    35: NEEDS_TRANSACTIONS,
    38: "Lower kafka.replicas.",
    44: "Create the topic yourself, as docs/kafka.md lists it.",
    50: "Set kafka.transaction_seconds below the broker's transaction.max.timeout.ms.",
    53: _RIGHTS,
    58: _LOGIN,
}


def failure(action: str, code: int | None, detail: str) -> UserError:
    detail = detail.rstrip(". ")
    if code in _REMEDIES:
        return UserError(f"Kafka refused to let oppscore {action}: {detail}. {_REMEDIES[code]}")
    return OutageError(f"Could not {action}: {detail}.")
