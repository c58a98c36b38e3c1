"""Each image's fingerprint, and whether it decodes to its end."""

import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from shiftsweep.core.datasets.paths import cache_dir
from shiftsweep.errors import InputError, SweepError
from shiftsweep.results.store.files import write_atomically
from shiftsweep.sweeps.user_data.pictures.decoding import decode

Result = TypeVar("Result")

# Earlier releases hashed only this much of each end of a file.
_SAMPLED_BYTES = 4096
_THREADS, _AT_ONCE = 4, 256


def fingerprint_all(paths: Sequence[str]) -> NDArray[np.uint64]:
    """For each file, a hash of its ends, then one of all of it."""
    return np.frombuffer(b"".join(map(_fingerprint, paths)), np.uint64).reshape(-1, 2)


def find_unreadable(paths: Sequence[str], fingerprints: NDArray[np.uint64]) -> dict[int, str]:
    """Why, by each one's place in `paths`. The verdict on the same contents is remembered, as decoding is slow."""
    note = cache_dir() / "unreadable" / f"{hashlib.sha256(fingerprints.tobytes()).hexdigest()[:32]}.json"
    suspects: Sequence[int] = range(len(paths))
    with suppress(OSError, ValueError):
        suspects = json.loads(note.read_bytes())
    faults = _in_threads(lambda number: _fault(paths[number]), suspects)
    found = {number: fault for number, fault in zip(suspects, faults, strict=True) if fault}
    if isinstance(suspects, range):
        with suppress(SweepError):
            write_atomically(note, json.dumps(list(found)))
    return found


def _in_threads(work: Callable[[int], Result], numbers: Sequence[int]) -> Iterator[Result]:
    with ThreadPoolExecutor(_THREADS) as pool:
        for start in range(0, len(numbers), _AT_ONCE):
            yield from pool.map(work, numbers[start : start + _AT_ONCE])


def _fault(path: str) -> str | None:
    try:
        decode(path, 8)
    except InputError as error:
        return str(error)
    return None


def _fingerprint(path: str) -> bytes:
    content = b""
    with suppress(OSError):  # Decoding it then names the cause.
        content = Path(path).read_bytes()
    ends = b"%d %b%b" % (len(content), content[:_SAMPLED_BYTES], content[-_SAMPLED_BYTES:])
    digest = hashlib.blake2b(ends, digest_size=8)
    of_ends = digest.digest()
    digest.update(content[_SAMPLED_BYTES:-_SAMPLED_BYTES])
    return of_ends + digest.digest()
