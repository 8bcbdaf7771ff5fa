"""A job that runs again and again, whatever became of the last run."""

import signal
import sys
import time
from collections.abc import Callable
from datetime import timedelta
from typing import NoReturn

from oppscore.base import UserError

FIRST_RETRY_SECONDS = 5.0


def repeat(job: Callable[[], None], every: timedelta, tell: Callable[[str], None]) -> NoReturn:
    """A run that fails is tried again soon, then less and less often, up to `every`."""
    # A job's writes are atomic, so there is nothing to finish first.
    for stop in (signal.SIGTERM, signal.SIGINT):
        signal.signal(stop, lambda *_: sys.exit(0))
    period, retry = every.total_seconds(), FIRST_RETRY_SECONDS
    while True:
        started = time.monotonic()
        try:
            job()
        except (UserError, OSError) as error:
            pause, retry = min(retry, period), min(2 * retry, period)
            tell(f"Error: {error}\nTrying again in {pause:g} s.")
        else:
            pause, retry = started + period - time.monotonic(), FIRST_RETRY_SECONDS
        time.sleep(max(pause, 0))
