import pytest

from oppscore.transport.cluster import Cluster
from tests.service.harness import registry_in, setup_for


@pytest.fixture
def cluster(kafka_settings):
    with Cluster(kafka_settings) as connected:
        connected.prepare(*connected.topics)
        yield connected


@pytest.fixture
def setup(kafka_settings, tmp_path):
    return setup_for(kafka_settings, registry_in(tmp_path))
