"""Ids in a form that ignores how they are spelt, to see which columns hold the same ones."""

import numpy as np
import pyarrow.compute as pc

from oppscore.crm.ids import long_salesforce_id
from oppscore.exports.columns import (
    Texts,
    lengths,
    mask_of,
    packed,
    replace,
    select,
    texts_of,
    unpacked,
)
from oppscore.exports.labels import plain_ids, read_links
from oppscore.exports.sheet import CellError, slug

_ALPHANUMERIC = np.array([bytes([byte]).isalnum() for byte in range(256)])


def loose(id: str) -> str:
    """Without case or punctuation. A Salesforce id is lengthened first, since its case counts."""
    return slug(long_salesforce_id(id) if id[:2].isdigit() else id)


def loose_ids(cells: Texts) -> list[str]:
    """The same for the ids in some cells. Only the unusual ones need Python."""
    ids = _ids(cells)
    ids = select(ids, lengths(ids) > 0)
    data, bounds = packed(pc.ascii_lower(ids))
    kept = np.flatnonzero(_ALPHANUMERIC[data])
    slugs = unpacked(data[kept], np.searchsorted(kept, bounds))
    unusual = ~mask_of(pc.string_is_ascii(ids)) | (lengths(slugs) == 0)
    unusual |= (lengths(slugs) == 15) & (lengths(ids) == 15)
    slugs = replace(slugs, unusual, map(loose, select(ids, unusual).to_pylist()))
    return list(slugs.to_pylist())


def _ids(cells: Texts) -> Texts:
    if (plain := plain_ids(cells)) is not None:
        return plain
    try:
        return texts_of(read_links(cells.to_pylist()))
    except CellError:
        return cells
