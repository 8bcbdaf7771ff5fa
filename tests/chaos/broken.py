"""A scorer that commits its offsets and its output apart, to show that the checker can fail.

Run as a module, it is the `oppscore` command with offsets committed first.
"""

import time

from oppscore.transport.cluster import Cluster
from oppscore.transport.topics import NUDGE


class SplitWriter:
    def __init__(self, writer, unread, first, between):
        self._unread = unread  # A topic that is no input.
        self._writer, self._first, self._between = writer, first, between
        self.close = writer.close

    def begin(self):
        self._held = []

    def send(self, *arguments):
        self._held.append(arguments)

    def commit(self, offsets, assignment):
        # A checkpoint holds offsets too, and a group that has none yet resumes from it.
        parts = {"offsets": [], "output": []}
        for sent in self._held:
            parts["offsets" if sent[0].endswith(".checkpoints") else "output"].append(sent)
        only_nudges = {key for _, records, _ in parts["output"] for key, _ in records} <= {NUDGE}
        for part in ("offsets", "output") if self._first == "offsets" else ("output", "offsets"):
            self._writer.begin()
            for arguments in parts[part]:
                self._writer.send(*arguments)
            # The transport commits nothing without an offset.
            self._writer.commit(
                offsets if part == "offsets" else {(self._unread, 0): 0}, assignment
            )
            if part == self._first and not only_nudges:
                self._between()


def splitting(first, between):
    """A replacement for `Cluster.transactions`."""
    whole = Cluster.transactions
    return lambda cluster, id: SplitWriter(
        whole(cluster, id), cluster.topics.scores.name, first, between
    )


if __name__ == "__main__":
    from tests.chaos.scorer import run

    Cluster.transactions = splitting("offsets", lambda: time.sleep(0.3))
    run()
