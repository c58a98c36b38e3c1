"""A reader for IDX files of bytes, the format of MNIST."""

import gzip
import math
import struct
import zlib
from pathlib import Path

import torch
from torch import Tensor

from shiftsweep.errors import InputError

MAX_BYTES = 2**31


def read_idx(path: Path, dimensions: int) -> Tensor:
    """Read a plain or gzipped file. Its first bytes say which, since browsers unpack without renaming."""
    try:
        with path.open("rb") as raw:
            is_gzip = raw.read(2) == b"\x1f\x8b"
        with gzip.open(path) if is_gzip else path.open("rb") as file:
            header = file.read(4 + 4 * dimensions)
            if len(header) < 4 + 4 * dimensions or header[:4] != bytes([0, 0, 8, dimensions]):
                raise InputError(f"{path}: not an IDX file of {dimensions}-dimensional bytes")
            shape = struct.unpack(f">{dimensions}I", header[4:])
            size = math.prod(shape)
            if not 0 < size <= MAX_BYTES:
                raise InputError(f"{path}: its header gives {size:,} bytes; the range is 1 to {MAX_BYTES:,}")
            body = bytearray(file.read(size + 1))
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path}: cannot be read ({error}); fetch the file again") from error
    if len(body) != size:
        fault = "is cut short" if len(body) < size else "is too long"
        raise InputError(f"{path}: the file {fault} for its shape {shape}; fetch it again")
    return torch.frombuffer(body, dtype=torch.uint8).view(shape)
