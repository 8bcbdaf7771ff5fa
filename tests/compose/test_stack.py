"""The real Dockerfile and compose files, run through testcontainers: `make test-compose`."""

import json
import os
import subprocess
import sys
import time
import uuid
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch
from urllib.request import urlopen

import httpx
import pytest
from testcontainers.compose import DockerCompose

from oppscore.simulation.crm import Simulation
from oppscore.simulation.exports import export
from oppscore.transport.cluster import Cluster
from oppscore.transport.settings import KafkaSettings
from tests.broker import free_port
from tests.connectors.org import Org
from tests.connectors.salesforce.fake import FakeSalesforce

pytestmark = pytest.mark.compose

ROOT = Path(__file__).parents[2]


class Stack(DockerCompose):
    def run(self, *arguments):
        command = [*self.docker_compose_command(), *arguments]
        return subprocess.check_output(command, cwd=ROOT, text=True)

    def health(self):
        return sorted((it.Service, it.Health) for it in self.get_containers())

    def open_deals(self):
        """By the web app, which wants the password that it made."""
        address = f"http://{self.run('port', 'web', '8000').strip()}/api/deals"
        assert httpx.get(address).status_code == 401
        password = self.run("exec", "web", "cat", "web-password").strip()
        return httpx.get(address, auth=("", password)).json()["total"]

    def models(self):
        out, _, _ = self.exec_in_container(["oppscore", "models", "history", "--json"], "retrain")
        return [decision["model"] for decision in json.loads(out)]


@contextmanager
def running(*files, **variables):
    """A project and a port of its own, so that a stack the user has running is left alone."""
    port = free_port()
    variables |= {"KAFKA_PORT": str(port), "COMPOSE_PROJECT_NAME": f"test-{uuid.uuid4().hex[:8]}"}
    variables["WEB_PORT"] = str(free_port())
    stack = Stack(ROOT, ["docker-compose.yml", *files])
    stack.kafka = KafkaSettings(bootstrap_servers=f"127.0.0.1:{port}")
    with patch.dict(os.environ, variables):
        try:
            stack.start()
            yield stack
        except BaseException:
            print(stack.run("logs", "--tail", "40"))
            raise
        finally:
            stack.run("down", "--volumes")


def scores(stack):
    with Cluster(stack.kafka) as cluster:
        return {id: json.loads(it) for id, it in cluster.latest(cluster.topics.scores).items()}


def eventually(check):
    deadline = time.monotonic() + 120
    while not (found := check()):
        assert time.monotonic() < deadline
        time.sleep(1)
    return found


def test_scores_flow_outlive_a_restart_and_are_shared_by_three_consumers():
    with running(DEALS="1000") as stack:
        services = ["consumer", "crm", "kafka", "retrain", "web"]
        assert stack.health() == [(service, "healthy") for service in services]
        assert stack.exec_in_container(["id", "-u"], "consumer")[0].strip() == "10001"
        ports = [port for it in stack.get_containers() for port in it.Publishers]
        assert {port.URL for port in ports if port.PublishedPort} == {"127.0.0.1"}

        (model,) = stack.models()
        eventually(lambda: "O-01001" in scores(stack))  # The first deal of the live stream.
        before = scores(stack)
        assert {score["model"] for score in before.values()} == {model}
        assert sum(score["status"] == "scored" for score in before.values()) > 30
        assert stack.open_deals() > 30
        snapshots = stack.run("exec", "retrain", "ls", "snapshots").split()

        stack.run("down")
        stack.run("up", "--wait", "--scale", "consumer=3")
        assert stack.health().count(("consumer", "healthy")) == 3
        assert stack.models() == [model]
        assert set(stack.run("exec", "retrain", "ls", "snapshots").split()) >= set(snapshots)
        after = eventually(lambda: len(now := scores(stack)) > len(before) + 10 and now)
        closed = {id: it for id, it in before.items() if it["status"] in ("won", "lost")}
        assert len(closed) > 800
        assert {id: after[id] for id in closed} == closed  # To the second: none was published anew.
        assert not [id for id, score in after.items() if score["status"] == "incomplete"]
        for index in "123":
            address = stack.run("port", "--index", index, "consumer", "9464").strip()
            eventually(lambda at=address: _events_applied(at) > 0)


def _events_applied(address):
    with urlopen(f"http://{address}/metrics") as page:
        lines = page.read().decode().splitlines()
    return sum(float(it.split()[-1]) for it in lines if it.startswith("oppscore_events_total"))


def test_the_stack_scores_a_folder_of_exports_and_simulates_nothing(tmp_path):
    crm = Simulation(deals=600, seed=1)
    export(crm, tmp_path, history="none")
    tmp_path.chmod(0o755)
    with running("docker-compose.exports.yml", EXPORTS=str(tmp_path)) as stack:
        services = ["consumer", "kafka", "retrain", "web"]
        assert stack.health() == [(service, "healthy") for service in services]
        found = scores(stack)
        eventually(lambda: stack.open_deals() == len(list(crm.open_deals())))
    assert len(found) == 600
    scored = {id for id, score in found.items() if score["status"] == "scored"}
    assert scored == {deal.id for deal in crm.open_deals()}


@pytest.mark.skipif(sys.platform != "linux", reason="Only there does a container share loopback.")
def test_the_stack_goes_from_a_crms_credentials_to_scores_in_it(tmp_path):
    # The fake listens on loopback, so the two services that call it use the host's network.
    on_host = {
        "network_mode": "host",
        "environment": {
            "OPPSCORE_BOOTSTRAP_SERVERS": "127.0.0.1:${KAFKA_PORT}",
            "OPPSCORE_CONNECTION__HTTP_HOST": "127.0.0.1",
            "OPPSCORE_CONNECTION__WRITE_SECONDS": "1",
        },
    }
    (override := tmp_path / "host.json").write_text(
        json.dumps({"services": {"setup": on_host, "crm": on_host}})
    )
    with FakeSalesforce(org := Org(deals=200)) as fake:
        settings = {f"OPPSCORE_CONNECTION__{name}": it for name, it in fake.credentials.items()}
        settings |= {"CRM": "salesforce", "CRM_URL": fake.url}
        with running("docker-compose.crm.yml", str(override), **settings) as stack:
            services = ["consumer", "crm", "kafka", "retrain", "web"]
            assert stack.health() == [(service, "healthy") for service in services]
            eventually(lambda: stack.open_deals() == len(org.open_deals()))
            assert not fake.writes

            stack.run("run", "--rm", "crm", "create-fields")
            os.environ["WRITEBACK"] = "true"
            stack.run("up", "--wait")
            eventually(lambda: all(fake.score_field in it.written for it in org.open_deals()))
