import shutil

import pytest

from oppscore.config import load_config
from tests.jobs import shifted


@pytest.fixture(scope="session")
def trained_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("crm")
    shifted.set_up(folder)
    return folder


@pytest.fixture
def config_path(trained_folder, tmp_path):
    return shutil.copytree(trained_folder, tmp_path / "crm") / "oppscore.toml"


@pytest.fixture
def config(config_path):
    return load_config(config_path)
