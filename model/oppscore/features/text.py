"""Text as a bag of words, hashed to a fixed width. The hash, FNV-1a, is the same everywhere."""

import numpy as np
from numpy.typing import NDArray

from oppscore.crm.compiled import compiled

_SEPARATOR, _LETTER, _WORD = 0, 1, 2

_CLASSES = np.strings.isalnum(np.arange(1 << 16, dtype=np.uint32).view("U1")).astype(np.uint8)
_CLASSES[0x0300:0x0370] = _CLASSES[0x0900:0x0964] = _LETTER  # Marks that belong to their letter.
_CLASSES[0x3040:0xA000] = _WORD  # Chinese and Japanese put no spaces between words.


def hashed_words(
    texts: list[str | None], width: int
) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """How many distinct buckets each text fills, and those buckets, text after text."""
    joined = "\0".join([text or "" for text in texts]) + "\0"
    if joined.count("\0") > max(len(texts), 1):
        return hashed_words([text and text.replace("\0", " ") for text in texts], width)
    letters = np.frombuffer(joined.lower().encode("utf-32-le", "replace"), np.uint32)
    return _hash(letters, _CLASSES, len(texts), width)


@compiled
def _hash(
    letters: NDArray[np.uint32], classes: NDArray[np.uint8], texts: int, width: int
) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    counts = np.zeros(texts, np.int32)
    buckets = np.empty(len(letters), np.int32)
    last_seen_in = np.full(width, -1, np.int32)
    text = filled = 0
    digest, previous = 0x811C9DC5, _SEPARATOR
    for letter in letters:
        this = classes[letter] if letter < len(classes) else _SEPARATOR
        if previous != _SEPARATOR and (this != _LETTER or previous == _WORD):
            bucket = np.uint32(digest ^ (digest >> 16)) % np.uint32(width)
            if last_seen_in[bucket] != text:
                last_seen_in[bucket] = text
                buckets[filled] = bucket
                counts[text] += 1
                filled += 1
            digest = 0x811C9DC5
        if this != _SEPARATOR:
            digest = ((digest ^ letter) * 0x01000193) & 0xFFFFFFFF
        text += letter == 0
        previous = this
    return counts, buckets[:filled]
