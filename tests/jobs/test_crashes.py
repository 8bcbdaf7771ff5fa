"""Each write is killed, or runs out of disk, at every step in turn."""

import multiprocessing
import os
import resource
import shutil
import signal
from itertools import count

import pytest

from oppscore.crm.schema import DEAL
from oppscore.crm.snapshots import Snapshots
from oppscore.scoring.registry import Registry
from tests.jobs.crm import private_state, stages, take, text_on_disk, variant

DONE, NO_ROOM = 0, 3


def killed(step):
    """SIGKILL when a file is written but not in place, or in place and nothing more."""
    calls = count()
    os.fsync = lambda _: next(calls) == step and os.kill(os.getpid(), signal.SIGKILL)


def out_of_room(step):
    """The kernel cuts a write short, as on a full disk."""
    resource.setrlimit(resource.RLIMIT_FSIZE, (40 * 5**step,) * 2)


def aftermaths(folder, fault, work):
    """Leave `folder` as each failure of `work` would, and last as its success would."""
    before = shutil.copytree(folder, folder.with_name("before"))

    def child(step):
        fault(step)
        try:
            work()
        except OSError:
            os._exit(NO_ROOM)

    for step in count():
        process = multiprocessing.get_context("fork").Process(target=child, args=[step])
        process.start()
        process.join()
        assert process.exitcode in (DONE, NO_ROOM, -signal.SIGKILL)
        yield
        if process.exitcode == DONE:
            assert step > 1, "the fault never struck"
            return
        shutil.rmtree(folder)
        shutil.copytree(before, folder)


pytestmark = pytest.mark.parametrize("fault", [killed, out_of_room])


def test_a_failed_promotion_leaves_a_whole_model_in_service(tmp_path, fault):
    registry, old, new = Registry(str(tmp_path / "models")), variant(0), variant(1)

    def promote(model=new):
        registry.add(model)
        registry.promote(model.id)

    promote(old)
    seen = set()
    for _ in aftermaths(tmp_path / "models", fault, promote):
        seen.add(registry.load().id)
        assert all(registry.load(id) for id in registry.ids())
        promote()
        assert [decision.model for decision in registry.history()] == [old.id, new.id]
    assert seen == {old.id, new.id}


def test_a_failed_snapshot_is_absent_or_whole(tmp_path, fault):
    snapshots = Snapshots(tmp_path / "snapshots")
    take(snapshots, private_state("Open"), 0)
    first, second = {"a": "Open", "b": "Open"}, {"a": "Won", "b": "Open"}
    folder = snapshots.folder
    for _ in aftermaths(folder, fault, lambda: take(Snapshots(folder), private_state("Won"), 1)):
        assert stages(snapshots) in ([first], [first, second])
        take(snapshots, private_state("Won"), 2)
        assert stages(snapshots)[-1] == second
        assert not list(snapshots.folder.glob(".draft*"))


def test_a_failed_erasure_hides_the_deal_from_all_snapshots_or_none(tmp_path, fault):
    snapshots = Snapshots(tmp_path / "snapshots")
    for number, stage in enumerate(["Open", "Won"]):
        take(snapshots, private_state(stage), number)
    folder = snapshots.folder
    for _ in aftermaths(folder, fault, lambda: Snapshots(folder).erase(DEAL, ["a"])):
        (shown,) = {"a" in deals for deals in stages(snapshots)}
        take(snapshots, private_state("Won"), 2)
        assert ("private" in text_on_disk(snapshots)) == shown
    assert not shown
