"""From an image file to a model's input, a batch at a time."""

import struct
import warnings
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageOps

from shiftsweep.core.datasets.lazy import LazyRows
from shiftsweep.errors import InputError, one_line
from shiftsweep.sweeps.data.arrays import as_inputs
from shiftsweep.sweeps.data.columns import Rows

Pixels = NDArray[np.uint8]

_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_MALFORMED = (TypeError, AttributeError, struct.error)
# Each worker keeps this much of what it has decoded.
_CACHE_BYTES = 256 * 2**20
_DECODING_THREADS, _MOST_AHEAD = 2, 1024


class ImageReader:
    def __init__(self, paths: Sequence[str | Path], size: int) -> None:
        self._paths, self._size = paths, size
        self._kept: dict[int, Pixels] = {}
        self._ahead: dict[int, Future[Pixels]] = {}
        self._pool: ThreadPoolExecutor | None = None

    def __reduce__(self) -> tuple[object, ...]:
        """Ray copies a ridge problem with its rows, and threads cannot be copied."""
        return ImageReader, (self._paths, self._size)

    def rows(self, numbers: Rows) -> LazyRows:
        return LazyRows(self._read, torch.from_numpy(numbers), (3, self._size, self._size), read_ahead=self._read_ahead)

    def _read(self, numbers: list[int]) -> torch.Tensor:
        return pixels_as_inputs([self._pixels(number) for number in numbers])

    def _read_ahead(self, numbers: list[int]) -> None:
        self._pool = self._pool or ThreadPoolExecutor(_DECODING_THREADS)
        for number in numbers[:_MOST_AHEAD]:
            if number not in self._kept and number not in self._ahead:
                self._ahead[number] = self._pool.submit(decode, self._paths[number], self._size)
        while len(self._ahead) > _MOST_AHEAD:  # They were expected and never asked for.
            self._ahead.pop(next(iter(self._ahead))).cancel()

    def _pixels(self, number: int) -> Pixels:
        if number in self._kept:
            return self._kept[number]
        begun = self._ahead.pop(number, None)
        pixels = begun.result() if begun else decode(self._paths[number], self._size)
        if len(self._kept) * pixels.nbytes < _CACHE_BYTES:
            self._kept[number] = pixels
        return pixels


def decode(path: str | Path, size: int) -> Pixels:
    """The image is turned upright, cropped to its middle square, and scaled to `size` in three colours."""
    try:
        with Image.open(path, formats=_FORMATS) as image:
            image.draft("RGB", (2 * size, 2 * size))
            # Pillow turns the pixels and then rewrites the EXIF block, which fails on a camera's malformed tag.
            with suppress(*_MALFORMED):
                ImageOps.exif_transpose(image, in_place=True)
            return np.asarray(ImageOps.fit(_in_three_colours(image), (size, size)))
    except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError, *_MALFORMED) as error:
        raise InputError(f"{path}: not an image that can be read ({one_line(error)})") from error


def pixels_as_inputs(images: Sequence[Pixels]) -> torch.Tensor:
    return as_inputs(np.stack(images).transpose(0, 3, 1, 2))


def _in_three_colours(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # Pillow would clip these, and their files do not say how many bits are used.
        values = np.nan_to_num(np.asarray(image, np.float64), posinf=0, neginf=0)
        image = Image.fromarray(((values - values.min()) * 255 / (np.ptp(values) or 1)).round().astype(np.uint8))
    if image.has_transparency_data:  # On grey, both a black and a white drawing show.
        image = Image.alpha_composite(Image.new("RGBA", image.size, "grey"), image.convert("RGBA"))
    return image.convert("RGB")


# For good, since a filter that is set and undone around each file is not safe in threads.
warnings.filterwarnings("ignore", module=r"PIL\.")
