from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from oppscore.base import UserError
from oppscore.crm.arrays import Packed
from oppscore.crm.records import MAX_RECORD_BYTES
from oppscore.transport import blocks
from oppscore.transport.partitioner import Partitioner
from oppscore.transport.topics import NUDGE

KEY = '["block",43200,"00"]'
# The deal "é" with the record "ab", and the removal of "D2". Every later version must read it.
FORMAT_4 = b"\4\2\0\0\0" + b"\2\0\0\0\2\0\0\0" + b"\2\0\0\0\0\0\0\0" + "éD2".encode() + b"ab"


def packed(deals, partitions=1):
    ids, records = [id for id, _ in deals], Packed.of_bytes([it or b"" for _, it in deals])
    return list(blocks.pack(ids, records, Partitioner(partitions), 43_200))


def unpacked(*messages):
    keys, values = [key.encode() for key, _ in messages], [value for _, value in messages]
    lots = blocks.unpack(SimpleNamespace(topic="t", partition=3, keys=keys.copy, values=values))
    return [it for stored, _ in lots for it in zip(stored.ids, stored.records, strict=True)]


def test_format_4_is_written_and_read_as_it_is_defined():
    (block,) = packed(deals := [("é", b"ab"), ("D2", None)])
    assert (block.value, blocks.period_of(block.key)) == (FORMAT_4, 43_200)
    assert unpacked((KEY, FORMAT_4)) == deals


@given(
    st.lists(st.tuples(st.text(min_size=1, max_size=3), st.sampled_from([0, 1, 50, 70_000]))),
    st.integers(1, 4),
)
def test_each_partition_gets_its_own_deals_in_order(sizes, partitions):
    deals = [(id, b"%d" % (n % 10) * size or None) for n, (id, size) in enumerate(sizes)]
    found, places = packed(deals, partitions), Partitioner(partitions)
    assert len({it.key for it in found}) == len(found)
    for number in range(partitions):
        own = [(it.key, it.value) for it in found if it.partition == number]
        assert unpacked(*own) == [it for it in deals if places[it[0]] == number]


def test_the_largest_record_has_a_block_to_itself_and_many_small_ones_share():
    deals = [(f"D{n}", b"x" * 500) for n in range(20_000)]
    deals[77] = "large", b"x" * MAX_RECORD_BYTES
    found = packed(deals)
    *sizes, largest = sorted(len(it.value) for it in found)
    assert len(found) < 100
    assert sizes[-1] < 128 << 10
    assert largest < MAX_RECORD_BYTES + 100
    assert unpacked(*((it.key, it.value) for it in found)) == deals


def test_deals_under_their_own_keys_keep_their_place_among_blocks():
    messages = ("é", b"old"), (NUDGE, None), ("é", None), (KEY, FORMAT_4), (KEY, None)
    assert unpacked(*messages) == [("é", b"old"), ("é", None), ("é", b"ab"), ("D2", None)]


@pytest.mark.parametrize("size", range(len(FORMAT_4)))
def test_a_block_that_is_cut_short_is_refused_by_name(size):
    with pytest.raises(UserError, match=r'The block \["block",43200,"00"\] in t/3 is damaged'):
        unpacked((KEY, FORMAT_4[:size]))


def test_a_later_format_asks_for_an_upgrade():
    with pytest.raises(UserError, match=r"format 5, .* Upgrade oppscore"):
        unpacked((KEY, b"\5" + FORMAT_4[1:]))
