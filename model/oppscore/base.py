"""What every layer shares: the error a user is shown, and the shape of a config section."""

from pydantic import BaseModel, ConfigDict, ValidationError


class UserError(Exception):
    """A mistake the user can mend. The message gives the thing, the mismatch and the next step."""


class Section(BaseModel):
    """A part of `oppscore.toml`. Unknown keys are refused, since they are usually typos."""

    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)


def describe(error: ValidationError) -> str:
    """Name each fault's place and cause. Values are left out: they may be secrets or free text."""
    faults = []
    for fault in error.errors(include_input=False)[:5]:
        place = ".".join(str(part)[:80] for part in fault["loc"])
        cause = fault["msg"].removeprefix("Value error, ")
        faults.append(f"{place}: {cause}" if place else cause)
    return "; ".join(faults)
