import subprocess
import sys

import pytest

from oppscore.config import load_config
from oppscore.exports.tables import export_events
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
    model = train(config, export_events(config), QUICK)
    registry = Registry(config.registry)
    registry.add(model)
    registry.promote(model.id, "for tests")
    return path


@pytest.fixture
def oppscore(project, crm, capfd, monkeypatch):
    """Run a command in the project, on the day of its export. Gives its exit code and output."""
    from oppscore.cli.app import main

    def run(*arguments):
        monkeypatch.chdir(project.parent)
        monkeypatch.setattr(
            sys, "argv", ["oppscore", *map(str, arguments), "--as-of", crm.now.isoformat()]
        )
        with pytest.raises(SystemExit) as ending:
            main()
        return subprocess.CompletedProcess(arguments, ending.value.code, *capfd.readouterr())

    return run
