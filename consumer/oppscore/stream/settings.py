"""The [stream] section of the config."""

from oppscore.base import Section


class StreamSettings(Section):
    pass
