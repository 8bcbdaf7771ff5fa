"""The [kafka] section of the config."""

from oppscore.base import Section


class KafkaSettings(Section):
    bootstrap_servers: str = "127.0.0.1:9092"
