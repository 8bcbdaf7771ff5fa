import subprocess
import sys

import pytest

from oppscore.config import load_config
from oppscore.exports.tables import load_exports
from oppscore.scoring.registry import Registry
from oppscore.simulation.crm import Simulation
from oppscore.simulation.exports import export
from oppscore.training.settings import QUICK
from oppscore.training.train import train


@pytest.fixture(scope="package")
def crm():
    return Simulation(deals=2500, days=400)


@pytest.fixture(scope="package")
def project(crm, tmp_path_factory):
    """The simulated CRM's config file, with a model in service."""
    path = export(crm, tmp_path_factory.mktemp("project"), history="events")
    config = load_config(path)
    model = train(load_exports(config), QUICK)
    registry = Registry(config.registry)
    registry.add(model)
    registry.promote(model.id, "for tests")
    return path


@pytest.fixture
def oppscore(project, crm, capfd, monkeypatch):
    """Run a command in the project, on the day of its export. Gives its exit code and output."""
    from oppscore.cli.app import main

    def run(*arguments, as_of=None):
        monkeypatch.chdir(project.parent)
        clock = [] if "models" in arguments else ["--as-of", (as_of or crm.now).isoformat()]
        monkeypatch.setattr(sys, "argv", ["oppscore", *map(str, arguments), *clock])
        with pytest.raises(SystemExit) as ending:
            main()
        return subprocess.CompletedProcess(arguments, ending.value.code, *capfd.readouterr())

    return run
