"""Client calls that may never return. They run on a thread that can be left behind."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait

from oppscore.transport.client import OutageError


def in_background(call: Callable[[], None]) -> Future[None]:
    done: Future[None] = Future()

    def run() -> None:
        try:
            call()
        except Exception as error:
            done.set_exception(error)
        else:
            done.set_result(None)

    threading.Thread(target=run, daemon=True).start()
    return done


def commit_within(seconds: float, commit: Callable[[], None]) -> None:
    """kafka-python's commit has no timeout, and librdkafka can miss its own after a crash."""
    if not wait([finished := in_background(commit)], seconds).done:
        raise OutageError(f"Kafka did not confirm a commit within {seconds:g} s.")
    finished.result()
