"""Whether each image decodes to its end."""

import hashlib
import json
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np

from shiftsweep.core.datasets.paths import cache_dir
from shiftsweep.errors import InputError, SweepError
from shiftsweep.results.store.config import content_id
from shiftsweep.results.store.files import write_atomically
from shiftsweep.sweeps.data.columns import Rows
from shiftsweep.sweeps.data.image_files.decoding import decode
from shiftsweep.sweeps.data.image_files.fingerprints import Fingerprints
from shiftsweep.wording import first_few

_THREADS, _AT_ONCE = 4, 256
_MAX_NAMED = 10


def find_unreadable(paths: Sequence[str], fingerprints: Fingerprints) -> dict[int, str]:
    """Why, by each one's place in `paths`. The verdict on the same contents is remembered, as decoding is slow."""
    note = cache_dir() / "unreadable" / f"{hashlib.sha256(fingerprints.tobytes()).hexdigest()[:32]}.json"
    with suppress(OSError, ValueError, TypeError):
        suspects, checksum = json.loads(note.read_bytes())
        if checksum == content_id(suspects):
            return find_faults(paths, suspects, fingerprints)
    found = find_faults(paths, range(len(paths)), fingerprints)
    with suppress(SweepError):
        write_atomically(note, json.dumps([list(found), content_id(list(found))]))
    return found


def find_faults(
    paths: Sequence[str], suspects: Sequence[int], fingerprints: Fingerprints | None = None
) -> dict[int, str]:
    def fault(number: int) -> str | None:
        try:
            decode(paths[number], 8, None if fingerprints is None else fingerprints[number])
        except InputError as error:
            return str(error)
        return None

    faults: list[str | None] = []
    with ThreadPoolExecutor(_THREADS) as pool:
        for start in range(0, len(suspects), _AT_ONCE):
            faults += pool.map(fault, suspects[start : start + _AT_ONCE])
    return {number: fault for number, fault in zip(suspects, faults, strict=True) if fault}


def leave_out(faults: dict[int, str], names: Sequence[str], may_skip: bool) -> tuple[Rows, str]:
    """The places of the other images, and a note for the user."""
    if not may_skip or len(faults) == len(names):
        advice = "Replace or remove what is named above, or leave it out with --skip-unreadable."
        raise InputError("\n".join([*first_few(list(faults.values()), _MAX_NAMED), advice]))
    named = ", ".join(first_few([names[row] for row in faults], _MAX_NAMED))
    return np.delete(np.arange(len(names)), list(faults)), f"the images that cannot be read are left out: {named}"
