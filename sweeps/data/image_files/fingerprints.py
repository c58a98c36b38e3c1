"""The hash by which an image file's contents are known."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Fingerprints = NDArray[np.uint64]

_END_BYTES = 4096


def fingerprint_all(paths: Sequence[str]) -> Fingerprints:
    return np.array([fingerprint_of(_contents(path)) for path in paths], np.uint64)


def fingerprint_of(content: bytes) -> np.uint64:
    """The length, the two ends, then the middle. Stored digests depend on this order."""
    digest = hash_ends(content)
    digest.update(memoryview(content)[_END_BYTES:-_END_BYTES])
    return np.uint64(int.from_bytes(digest.digest(), "little"))


def hash_ends(content: bytes) -> hashlib.blake2b:
    return hashlib.blake2b(b"%d %b%b" % (len(content), content[:_END_BYTES], content[-_END_BYTES:]), digest_size=8)


def _contents(path: str) -> bytes:
    with suppress(OSError):  # Decoding it then names the cause.
        return Path(path).read_bytes()
    return b""
