"""The [[sources]] sections of the config: raw CRM topics that the consumer reads."""

from oppscore.base import Section


class Source(Section):
    topic: str
    format: str
