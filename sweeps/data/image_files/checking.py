"""Each image's fingerprint, and whether it decodes to its end."""

import hashlib
import json
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from shiftsweep.core.datasets.paths import cache_dir
from shiftsweep.errors import InputError, SweepError
from shiftsweep.results.store.files import write_atomically
from shiftsweep.sweeps.data.columns import Rows
from shiftsweep.sweeps.data.image_files.decoding import decode
from shiftsweep.wording import first_few

_END_BYTES = 4096
_THREADS, _AT_ONCE = 4, 256
_MAX_NAMED = 10


def fingerprint_all(paths: Sequence[str]) -> NDArray[np.uint64]:
    return np.frombuffer(b"".join(map(_fingerprint, paths)), np.uint64)


def find_unreadable(paths: Sequence[str], fingerprints: NDArray[np.uint64]) -> dict[int, str]:
    """Why, by each one's place in `paths`. The verdict on the same contents is remembered, as decoding is slow."""
    note = cache_dir() / "unreadable" / f"{hashlib.sha256(fingerprints.tobytes()).hexdigest()[:32]}.json"
    suspects: Sequence[int] = range(len(paths))
    with suppress(OSError, ValueError):
        suspects = json.loads(note.read_bytes())
    found = find_faults(paths, suspects)
    if isinstance(suspects, range):
        with suppress(SweepError):
            write_atomically(note, json.dumps(list(found)))
    return found


def find_faults(paths: Sequence[str], suspects: Sequence[int]) -> dict[int, str]:
    faults: list[str | None] = []
    with ThreadPoolExecutor(_THREADS) as pool:
        for start in range(0, len(suspects), _AT_ONCE):
            faults += pool.map(_fault, [paths[number] for number in suspects[start : start + _AT_ONCE]])
    return {number: fault for number, fault in zip(suspects, faults, strict=True) if fault}


def leave_out(faults: dict[int, str], names: Sequence[str], may_skip: bool) -> tuple[Rows, str]:
    """The places of the other images, and a note for the user."""
    if not may_skip or len(faults) == len(names):
        advice = "Replace or remove what is named above, or leave it out with --skip-unreadable."
        raise InputError("\n".join([*first_few(list(faults.values()), _MAX_NAMED), advice]))
    named = ", ".join(first_few([names[row] for row in faults], _MAX_NAMED))
    return np.delete(np.arange(len(names)), list(faults)), f"the images that cannot be read are left out: {named}"


def _fault(path: str) -> str | None:
    try:
        decode(path, 8)
    except InputError as error:
        return str(error)
    return None


def hash_ends(content: bytes) -> hashlib.blake2b:
    return hashlib.blake2b(b"%d %b%b" % (len(content), content[:_END_BYTES], content[-_END_BYTES:]), digest_size=8)


def _fingerprint(path: str) -> bytes:
    """The length, the two ends, then the middle. Stored digests and cached features depend on this order."""
    content = b""
    with suppress(OSError):  # Decoding it then names the cause.
        content = Path(path).read_bytes()
    digest = hash_ends(content)
    digest.update(content[_END_BYTES:-_END_BYTES])
    return digest.digest()
