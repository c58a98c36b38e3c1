"""What a packed file may unpack to. It is checked beforehand, so that a small file cannot fill the memory."""

from pathlib import Path

from shiftsweep.errors import InputError

MAX_PIXELS = 64_000_000
_MAX_SIDE = 65_535
# Real data packs to a few percent of its size, and one repeated value to a thousandth or so.
_HARMLESS_BYTES, _MAX_EXPANSION = 2**25, 200


def most_unpacked(path: Path, packed: int | None = None) -> int:
    """In bytes, of the first `packed` bytes of the file or of all."""
    return max(_HARMLESS_BYTES, _MAX_EXPANSION * (packed or path.stat().st_size))


def check_expansion(path: Path, unpacked: int, packed: int | None = None) -> None:
    if unpacked > most_unpacked(path, packed):
        raise InputError(
            f"{path}: it unpacks to over {_MAX_EXPANSION} times its size, so it is almost all blanks or repeats; "
            "if that is meant, save it unpacked, as plain CSV or with numpy.savez"
        )


def check_pixels(width: int, height: int, most: int = MAX_PIXELS) -> None:
    """Its caller names the file, as for any image that cannot be read."""
    if width * height > most or max(width, height) > _MAX_SIDE:
        raise ValueError(
            f"it has {width:,} × {height:,} pixels, and the limit is {most:,}, or {_MAX_SIDE:,} a side; scale it down"
        )
