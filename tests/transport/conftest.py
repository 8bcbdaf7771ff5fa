from contextlib import ExitStack, closing

import pytest

from oppscore.transport.cluster import Cluster
from tests.service.harness import CLIENTS


@pytest.fixture(params=CLIENTS)
def client(request):
    return request.param


@pytest.fixture
def cluster(kafka_settings, client):
    with Cluster(kafka_settings.model_copy(update={"client": client})) as connected:
        yield connected


@pytest.fixture
def opened():
    with ExitStack() as stack:
        yield lambda client: stack.enter_context(closing(client))
