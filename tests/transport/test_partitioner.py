from hypothesis import given
from hypothesis import strategies as st

from oppscore.transport.partitioner import Partitioner


def test_a_key_has_the_partition_that_java_gives_it():
    # Java's own test vector: murmur2("foobar") is -790332482.
    assert Partitioner(1000)["foobar"] == (-790332482 & 0x7FFFFFFF) % 1000


@given(st.lists(st.text(max_size=40), max_size=20), st.integers(1, 2**31 - 1))
def test_many_keys_at_once_go_where_the_library_sends_each(keys, partitions):
    places, keys = Partitioner(partitions), keys + ["a\0" * n for n in range(40)]
    assert places.of(keys) == [places[key] for key in keys]
