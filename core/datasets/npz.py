"""Reading an .npz file without unpickling."""

import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shiftsweep.errors import InputError, one_line
from shiftsweep.size_limits import check_expansion

MAX_BYTES = 16 * 2**30
PICKLED = "it holds Python objects, which are never unpickled; save text with .astype(str)"


def load_arrays(path: Path, pickled: list[str] | None = None) -> dict[str, NDArray[Any]]:
    """With `pickled`, arrays of Python objects are named there and left out. Otherwise they are an error."""
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(item.file_size for item in archive.infolist())
        if size > MAX_BYTES:
            raise InputError(f"{path}: its arrays may have at most {MAX_BYTES:,} bytes")
        check_expansion(path, size)
        found = {}
        with np.load(path, allow_pickle=False) as arrays:
            for name in arrays.files:
                try:
                    found[name] = np.asarray(arrays[name])
                except ValueError as error:
                    if pickled is None or "allow_pickle" not in str(error):
                        raise
                    pickled.append(name)
        return found
    except InputError:
        raise
    except Exception as error:
        cause = PICKLED if "allow_pickle" in str(error) else one_line(error)
        raise InputError(f"{path}: not a usable .npz file: {cause}") from error
