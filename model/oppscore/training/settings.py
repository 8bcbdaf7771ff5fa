"""The [training] section of the config."""

from oppscore.base import Section


class TrainingSettings(Section):
    seed: int = 0
