from collections import Counter

from oppscore.transport.partitioner import GENERATION_KEYS, Partitioner


class Counting(Partitioner):
    def __init__(self):
        super().__init__(6)
        self.hashed = Counter()

    def compute(self, key):
        self.hashed[key] += 1
        return len(key) % self.partitions


def test_a_key_has_the_partition_that_java_gives_it():
    # Java's own test vector: murmur2("foobar") is -790332482.
    assert Partitioner(1000)["foobar"] == (-790332482 & 0x7FFFFFFF) % 1000


def test_a_working_set_is_hashed_once_while_other_keys_come_and_go():
    places, working = Counting(), [f"D{n}" for n in range(120_000)]
    for turn in range(12):
        keys = working + [f"passing-{turn}-{n}" for n in range(25_000)]
        assert all(places[key] == len(key) % 6 for key in keys)
    assert set(places.hashed.values()) == {1}


def test_an_unused_key_is_forgotten_even_if_its_place_was_given():
    places = Counting()
    for n in range(2 * GENERATION_KEYS + 1):
        places[str(n)] = 5
    assert (places[str(2 * GENERATION_KEYS)], places["0"]) == (5, 1)
    assert places.hashed == {"0": 1}
