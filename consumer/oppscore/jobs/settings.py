"""The [snapshots] and [retrain] sections of the config."""

from pathlib import Path

from pydantic import Field

from oppscore.base import Section


class SnapshotSettings(Section):
    folder: Path = Field(Path("snapshots"), description="Where snapshots are kept.")
    keep_last: int = Field(14, ge=1, description="Newest snapshots kept; older ones, one a week.")
    retention_days: int = Field(730, ge=1, description="Age at which a snapshot is removed.")
    catch_up_seconds: float = Field(
        300, ge=0, description="Longest wait for the scorer to apply the events sent so far."
    )


class RetrainSettings(Section):
    min_outcomes: int = Field(
        200, ge=20, description="New won or lost deals that it takes to train again."
    )
    tolerance: float = Field(
        0.01, ge=0, description="Log loss by which chance may hide a promoted model being worse."
    )
