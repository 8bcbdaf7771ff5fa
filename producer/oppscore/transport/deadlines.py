"""Client calls that may never return. They run on a thread that can be left behind."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from queue import SimpleQueue

from oppscore.transport.client import OutageError


class Background:
    """One thread, kept between calls. An executor's would hold up the process's exit."""

    def __init__(self) -> None:
        self._calls = SimpleQueue[tuple[Callable[[], None], Future[None]] | None]()
        threading.Thread(target=self._serve, daemon=True).start()

    def submit(self, call: Callable[[], None]) -> Future[None]:
        self._calls.put((call, done := Future[None]()))
        return done

    def commit_within(self, seconds: float, commit: Callable[[], None]) -> None:
        """kafka-python's commit has no timeout, and librdkafka can miss its own after a crash."""
        if not wait([finished := self.submit(commit)], seconds).done:
            raise OutageError(f"Kafka did not confirm a commit within {seconds:g} s.")
        finished.result()

    def close(self) -> None:
        self._calls.put(None)

    def _serve(self) -> None:
        while submitted := self._calls.get():
            call, done = submitted
            try:
                call()
            except Exception as error:
                done.set_exception(error)
            else:
                done.set_result(None)
