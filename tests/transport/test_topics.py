"""Topics are created as they should be, and a topic that would lose data is refused."""

import pytest

from oppscore.base import UserError
from oppscore.transport.cluster import Cluster
from oppscore.transport.topics import Topic, Topics


def test_the_default_names_are_the_contracts():
    names = {topic.name for topic in Topics("oppscore")}
    assert {f"oppscore.{n}" for n in ("changes", "scores", "dead-letters", "writeback")} < names


@pytest.mark.broker
def test_new_topics_follow_an_existing_changes_topic(kafka_settings):
    with Cluster(kafka_settings) as cluster:
        topics = cluster.topics
        cluster.admin.create([Topic(topics.changes.name, {})], 2)
        cluster.prepare(*topics)
        assert {description.partitions for description in cluster.descriptions.values()} == {2}
        assert (
            cluster.description(topics.scores).policy
            == cluster.description(topics.deals).policy
            == "compact"
        )


@pytest.mark.broker
@pytest.mark.parametrize(
    ("name", "options", "partitions", "message"),
    [
        ("deals", {"cleanup.policy": "compact,delete"}, 3, "add-config cleanup.policy=compact"),
        ("changes", {"cleanup.policy": "compact"}, 3, "patches would be compacted away"),
        (
            "related",
            {"cleanup.policy": "compact"},
            5,
            "has 5 partitions .* has 3.* new kafka.prefix",
        ),
        ("deals", {"cleanup.policy": "compact", "max.message.bytes": 1 << 20}, 3, "max.message"),
    ],
)
def test_a_topic_that_would_lose_data_is_refused_with_the_remedy(
    kafka_settings, name, options, partitions, message
):
    with Cluster(kafka_settings) as cluster:
        topic = getattr(cluster.topics, name)
        cluster.admin.create([Topic(topic.name, options)], partitions)
        with pytest.raises(UserError, match=message):
            cluster.prepare(topic)
