"""From an image file to a model's input, a batch at a time."""

import io
import struct
import threading
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, nullcontext, suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from shiftsweep.core.datasets.lazy import LazyRows
from shiftsweep.errors import InputError, one_line
from shiftsweep.size_limits import MAX_PIXELS, check_pixels
from shiftsweep.sweeps.data.arrays import as_inputs
from shiftsweep.sweeps.data.columns import Rows
from shiftsweep.sweeps.data.image_files.fingerprints import Fingerprints, fingerprint_of

Pixels = NDArray[np.uint8]

_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_MALFORMED = (TypeError, AttributeError, struct.error)
# Each worker keeps this much of what it has decoded.
_CACHE_BYTES = 256 * 2**20
_DECODING_THREADS, _MOST_AHEAD = 2, 1024
# Threads take turns at large images, and a conversion that needs several copies goes a strip at a time.
_LARGE_PIXELS, _STRIP_PIXELS = 13_000_000, 2**20
_ONE_LARGE_IMAGE = threading.Lock()


class ImageReader:
    def __init__(self, paths: Sequence[str | Path], size: int, fingerprints: Fingerprints | None = None) -> None:
        self._paths, self._size, self._fingerprints = paths, size, fingerprints
        self._kept: dict[int, Pixels] = {}
        self._ahead: dict[int, Future[Pixels]] = {}
        self._pool: ThreadPoolExecutor | None = None

    def __reduce__(self) -> tuple[object, ...]:
        """Ray copies a ridge problem with its rows, and threads cannot be copied."""
        return ImageReader, (self._paths, self._size, self._fingerprints)

    def rows(self, numbers: Rows) -> LazyRows:
        return LazyRows(self._read, torch.from_numpy(numbers), (3, self._size, self._size), read_ahead=self._read_ahead)

    def _read(self, numbers: list[int]) -> torch.Tensor:
        return pixels_as_inputs([self._pixels(number) for number in numbers])

    def _read_ahead(self, numbers: list[int]) -> None:
        self._pool = self._pool or ThreadPoolExecutor(_DECODING_THREADS)
        for number in numbers[:_MOST_AHEAD]:
            if number not in self._kept and number not in self._ahead:
                self._ahead[number] = self._pool.submit(self._decode, number)
        while len(self._ahead) > _MOST_AHEAD:  # They were expected and never asked for.
            self._ahead.pop(next(iter(self._ahead))).cancel()

    def _pixels(self, number: int) -> Pixels:
        if number in self._kept:
            return self._kept[number]
        begun = self._ahead.pop(number, None)
        pixels = begun.result() if begun else self._decode(number)
        if len(self._kept) * pixels.nbytes < _CACHE_BYTES:
            self._kept[number] = pixels
        return pixels

    def _decode(self, number: int) -> Pixels:
        fingerprint = None if self._fingerprints is None else self._fingerprints[number]
        return decode(self._paths[number], self._size, fingerprint)


def decode(path: str | Path, size: int, fingerprint: np.uint64 | None = None) -> Pixels:
    """The image is turned upright, cropped to its middle square, and scaled to `size` in three colours.

    Whatever is stored under a `fingerprint` must come from those very bytes, so any others are refused.
    """
    try:
        content = Path(path).read_bytes()
        if fingerprint is None or fingerprint == fingerprint_of(content):
            return _as_square(content, size)
    except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError, *_MALFORMED) as error:
        cause = "it is in no known format" if isinstance(error, UnidentifiedImageError) else one_line(error)
        raise InputError(f"{path}: not an image that can be read ({cause})") from error
    raise InputError(f"{path}: it has changed since the sweep was planned; run the same command again")


def _as_square(content: bytes, size: int) -> Pixels:
    image = Image.open(io.BytesIO(content), formats=_FORMATS)
    whole = image.size
    image.draft("RGB", (2 * size, 2 * size))
    # A progressive JPEG is held whole even for a draft, and WebP's decoder keeps two copies of its own.
    width, height = whole if image.info.get("progressive") else image.size
    check_pixels(width, height, MAX_PIXELS // 2 if image.format == "WEBP" else MAX_PIXELS)
    with _ONE_LARGE_IMAGE if width * height > _LARGE_PIXELS else nullcontext(), closing(image):
        # Pillow turns the pixels and then rewrites the EXIF block, which fails on a camera's malformed tag.
        with suppress(*_MALFORMED):
            ImageOps.exif_transpose(image, in_place=True)
        return np.asarray(ImageOps.fit(_in_three_colours(image), (size, size)))


def pixels_as_inputs(images: Sequence[Pixels]) -> torch.Tensor:
    return as_inputs(np.stack(images).transpose(0, 3, 1, 2))


def _in_three_colours(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # Pillow would clip these, and their files do not say how many bits are used.
        image = _stretched(image)
    if not image.has_transparency_data:
        return image if image.mode == "RGB" else image.convert("RGB")
    flat = Image.new("RGB", image.size)
    for top, strip in _strips(image):  # On grey, both a black and a white drawing show.
        flat.paste(Image.alpha_composite(Image.new("RGBA", strip.size, "grey"), strip.convert("RGBA")), (0, top))
    return flat


def _stretched(image: Image.Image) -> Image.Image:
    """To 8 bits, from its darkest to its brightest value."""

    def values(strip: Image.Image) -> NDArray[Any]:
        return np.asarray(np.nan_to_num(np.asarray(strip), posinf=0, neginf=0))

    parts = (values(strip) for _, strip in _strips(image))
    ends, grey = np.array([(part.min(), part.max()) for part in parts], np.float64), Image.new("L", image.size)
    for top, strip in _strips(image):
        scaled = (values(strip).astype(np.float64) - ends.min()) * 255 / (np.ptp(ends) or 1)
        grey.paste(Image.fromarray(scaled.round().astype(np.uint8)), (0, top))
    return grey


def _strips(image: Image.Image) -> Iterator[tuple[int, Image.Image]]:
    rows = _STRIP_PIXELS // image.width
    for top in range(0, image.height, rows):
        yield top, image.crop((0, top, image.width, min(top + rows, image.height)))


# For good, since a filter that is set and undone around each file is not safe in threads.
warnings.filterwarnings("ignore", module=r"PIL\.")
# The allocator gives blocks of this size back to the system, where each thread would keep smaller ones for itself.
Image.core.set_block_size(2**26)  # type: ignore[attr-defined]
