"""Real Apache Kafka for tests: a container where a Docker engine answers, else the Maven jars.

TEST_KAFKA overrides the choice: `docker`, `jars`, or the HOST:PORT of a running `make kafka`.
"""

import os
import uuid
from contextlib import closing, contextmanager

import pytest

from tests import broker

IMAGE = "apache/kafka:4.2.0"


@pytest.fixture(scope="session")
def kafka():
    """The bootstrap address of a broker that the whole run shares."""
    choice = os.environ.get("TEST_KAFKA") or ("docker" if _docker_answers() else "jars")
    if choice == "docker":
        with _container() as address:
            yield address
    elif choice == "jars":
        require_jars(f"a Docker engine, or {broker.NEEDS}")
        with broker.Broker() as running:
            yield running.address
    else:
        yield choice


@pytest.fixture
def kafka_settings(kafka):
    """Settings for the shared broker, with topics and a group that no other test uses."""
    from oppscore.transport.settings import KafkaSettings

    return KafkaSettings(bootstrap_servers=kafka, prefix=f"t{uuid.uuid4().hex[:8]}", partitions=3)


@pytest.fixture(scope="session")
def own_broker():
    """A second broker, which a test may stop and start. It also listens for SASL over TLS."""
    require_jars(broker.NEEDS)
    with broker.Broker(secure=True) as running:
        yield running


def require_jars(needs):
    if not broker.installed():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"Kafka tests need {needs}.")


def _docker_answers():
    import docker

    try:
        with closing(docker.from_env(timeout=5)) as engine:
            return engine.ping()
    except (docker.errors.DockerException, OSError):
        return False


@contextmanager
def _container():
    from testcontainers.core.container import DockerContainer
    from testcontainers.core.wait_strategies import LogMessageWaitStrategy

    # A broker tells clients its own address, so the published port is chosen before it starts.
    port = broker.free_port()
    settings = broker.SINGLE_NODE | {
        "listeners": "HOST://:9092,INTERNAL://:9094,CONTROLLER://:9093",
        "advertised.listeners": f"HOST://127.0.0.1:{port},INTERNAL://localhost:9094",
        "listener.security.protocol.map": "HOST:PLAINTEXT,INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT",
        "inter.broker.listener.name": "INTERNAL",
        "controller.quorum.voters": "1@localhost:9093",
    }
    container = DockerContainer(IMAGE)
    container.ports["9092"] = ("127.0.0.1", port)  # with_bind_ports would bind every interface.
    for key, value in settings.items():
        container.with_env("KAFKA_" + key.upper().replace(".", "_"), str(value))
    started = LogMessageWaitStrategy("Kafka Server started").with_startup_timeout(180)
    with container.waiting_for(started):
        yield f"127.0.0.1:{port}"
