"""Options that several commands share."""

from datetime import UTC, datetime

import pytest
import typer

from oppscore.cli.options import parse_time


@pytest.mark.parametrize("text", ["2026-03-10", "2026-03-10T02:00:00+02:00"])
def test_a_moment_is_utc_unless_it_names_a_zone(text):
    assert parse_time(text) == datetime(2026, 3, 10, tzinfo=UTC)


@pytest.mark.parametrize("text", ["10/03/2026", "0001-01-01T00:00+05:00", "9999-12-31T23:59:59"])
def test_a_moment_that_no_clock_shows_is_refused(text):
    with pytest.raises(typer.BadParameter, match="give a"):
        parse_time(text)
