"""TLS, SASL, and what a user is told when a connection fails."""

import pytest
from pydantic import ValidationError

from oppscore.base import UserError
from oppscore.transport.client import NoTransactionsError, OutageError
from oppscore.transport.cluster import Cluster
from oppscore.transport.settings import KafkaSettings
from tests import broker
from tests.broker_fixtures import require_jars
from tests.service import harness
from tests.transport.clients import secure


@pytest.mark.broker
@pytest.mark.parametrize(
    ("client", "sasl"), [*zip(harness.CLIENTS, ["SCRAM-SHA-512", "PLAIN"], strict=True)]
)
def test_deals_are_scored_over_sasl_with_tls(own_broker, tmp_path, client, sasl):
    settings = secure(own_broker, client=client, sasl=sasl)
    with Cluster(settings) as cluster:
        cluster.publish(events := harness.deals(3))
        harness.drain(harness.setup_for(settings, harness.registry_in(tmp_path)))
        assert harness.scores(cluster) == harness.offline(events)


@pytest.mark.broker
def test_a_wrong_password_stops_the_scorer_and_is_not_printed(own_broker, tmp_path):
    harness.registry_in(tmp_path)
    harness.write_config(tmp_path, secure(own_broker))
    code, said = harness.consume(tmp_path, OPPSCORE_KAFKA__PASSWORD="hunter2-wrong")
    assert code == 1
    assert "kafka.username" in said
    assert "OPPSCORE_KAFKA__PASSWORD" in said
    assert "hunter2" not in said
    assert "Traceback" not in said


@pytest.mark.broker
def test_a_broker_that_no_trusted_authority_vouches_for_is_refused(own_broker):
    with pytest.raises(OutageError, match="CERTIFICATE_VERIFY_FAILED"):
        Cluster(secure(own_broker, ca_file=None, timeout_seconds=2))


@pytest.mark.broker
def test_a_broker_without_transactions_is_refused_with_the_remedy():
    require_jars(broker.NEEDS)
    # Kafka's default, which a single node cannot meet.
    with broker.Broker(settings={"transaction.state.log.replication.factor": 3}) as lone:
        settings = KafkaSettings(bootstrap_servers=lone.address, partitions=1)
        with Cluster(settings) as cluster:
            assert not any(cluster.lag(cluster.inputs([])).values())  # No group has run here.
        for client in harness.CLIENTS:
            impatient = settings.model_copy(update={"client": client, "timeout_seconds": 1})
            with (
                Cluster(impatient) as cluster,
                pytest.raises(NoTransactionsError, match="lower transaction"),
            ):
                cluster.transactions("scorer")


def test_a_broker_that_is_not_there_is_named():
    address = f"127.0.0.1:{broker.free_port()}"
    with pytest.raises(OutageError, match=f"does not answer at {address}"):
        Cluster(KafkaSettings(bootstrap_servers=address, timeout_seconds=1))


def test_a_missing_certificate_is_named(tmp_path):
    address = f"127.0.0.1:{broker.free_port()}"
    with pytest.raises(UserError, match=r"no .*ca\.pem"):
        Cluster(KafkaSettings(bootstrap_servers=address, ca_file=tmp_path / "ca.pem"))


def test_a_password_goes_over_tls_unless_that_is_turned_off():
    login = {"sasl": "PLAIN", "username": "me", "password": "hunter2"}
    assert KafkaSettings(**login).protocol == "SASL_SSL"
    assert KafkaSettings(**login, tls=False).protocol == "SASL_PLAINTEXT"
    assert "hunter2" not in repr(KafkaSettings(**login))


@pytest.mark.parametrize(
    "wrong",
    [{"bootstrap_servers": "kafka"}, {"bootstrap_servers": "http://kafka:9092"}, {"sasl": "PLAIN"}],
)
def test_incomplete_settings_are_refused(wrong):
    with pytest.raises(ValidationError):
        KafkaSettings(**wrong)
