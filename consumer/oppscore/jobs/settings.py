"""The [snapshots] and [retrain] sections of the config."""

from oppscore.base import Section


class SnapshotSettings(Section):
    pass


class RetrainSettings(Section):
    pass
