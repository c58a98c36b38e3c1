"""Reading an .npz file without unpickling."""

import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shiftsweep.errors import InputError, one_line
from shiftsweep.size_limits import check_expansion

MAX_BYTES = 16 * 2**30


def load_arrays(path: Path) -> dict[str, NDArray[Any]]:
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(item.file_size for item in archive.infolist())
        if size > MAX_BYTES:
            raise InputError(f"{path}: its arrays may have at most {MAX_BYTES:,} bytes")
        check_expansion(path, size)
        with np.load(path, allow_pickle=False) as arrays:
            return {name: np.asarray(arrays[name]) for name in arrays.files}
    except InputError:
        raise
    except Exception as error:
        is_pickled = "allow_pickle" in str(error)
        cause = "it holds Python objects, which are never unpickled; save text with .astype(str)"
        raise InputError(f"{path}: not a usable .npz file: {cause if is_pickled else one_line(error)}") from error
