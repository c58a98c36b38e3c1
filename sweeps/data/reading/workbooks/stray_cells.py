"""Closing the gaps before stray cells of an .xlsx file.

Calamine sets memory aside for the whole rectangle around a sheet's cells, which is a gigabyte for one at Z1048576.
"""

import io
import re
import zipfile
from bisect import bisect_right
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from string import ascii_uppercase

from shiftsweep.errors import InputError
from shiftsweep.size_limits import check_expansion
from shiftsweep.sweeps.data.reading.workbooks.repeats import CELL_BYTES

_MAX_GAP = 100
_HARMLESS_AREA, _MAX_AREA = 1_000_000, 200_000_000
_CELL_WITH_A_VALUE = re.compile(rb'<(?:\w+:)?c (?:[^>]* )?r="([A-Z]{1,3})(\d{1,7})"[^>]*(?<!/)>')
_TAG_WITH_A_PLACE = re.compile(rb"<(?:\w+:)?(?:c|row|mergeCell|dimension) [^>]*>")
_PLACE = re.compile(rb'(?:(?<= r=")|(?<= ref=")|(?<=\d:))([A-Z]{0,3})(\d{1,7})(?=[":])')


class Axis:
    """Numbers for the rows or the columns in use, with no long gap between them."""

    def __init__(self, used: set[int]) -> None:
        self._old, self._new = [0, *sorted(used)], [0]
        for before, number in zip(self._old, self._old[1:], strict=False):
            self._new.append(self._new[-1] + (number - before if number - before <= _MAX_GAP else 2))

    def shorten(self, number: int) -> int:
        place = bisect_right(self._old, number) - 1
        moved = self._new[place] + number - self._old[place]
        return min(moved, self._new[place + 1] - 1) if place + 1 < len(self._new) else moved

    def restore(self, number: int) -> int:
        place = bisect_right(self._new, number) - 1
        return self._old[place] + number - self._new[place]


def without_gaps(path: Path) -> tuple[io.BytesIO, Axis] | None:
    """A copy of the workbook and how its rows are numbered, or None if it can be read as it is."""
    if not zipfile.is_zipfile(path):
        return None
    names = ["".join(name).encode() for size in (1, 2, 3) for name in product(ascii_uppercase, repeat=size)]
    numbers = {name: number for number, name in enumerate(names, start=1)}
    with zipfile.ZipFile(path) as archive:
        sheets = [name for name in archive.namelist() if re.fullmatch(r"xl/worksheets/[^/]+\.xml", name)]
        used = [(set[int](), set[int]()) for _ in sheets]
        for sheet, (rows, columns) in zip(sheets, used, strict=True):
            for cells in _cells_in_chunks(archive, sheet):
                rows.update(map(int, {row for _, row in cells}))
                columns.update(numbers[column] for column in {column for column, _ in cells})
        used = [(rows, columns) for rows, columns in used if rows]
        if all(max(rows) * max(columns) <= _HARMLESS_AREA + 4 * len(rows) * len(columns) for rows, columns in used):
            _check_area(path, max((max(rows) * max(columns) for rows, columns in used), default=0))
            return None
        down, across = (Axis(set().union(*axis)) for axis in zip(*used, strict=True))
        _check_area(path, max(down.shorten(max(rows)) * across.shorten(max(columns)) for rows, columns in used))

        def move(place: re.Match[bytes]) -> bytes:
            column = place[1] and names[across.shorten(numbers[place[1]]) - 1]
            return b"%s%d" % (column, down.shorten(int(place[2])))

        copy = io.BytesIO()
        with zipfile.ZipFile(copy, "w") as written:
            for name in dict.fromkeys(archive.namelist()):
                content = archive.read(name)
                if name in sheets:
                    content = _TAG_WITH_A_PLACE.sub(lambda tag: _PLACE.sub(move, tag[0]), content)
                written.writestr(name, content)
    copy.seek(0)
    return copy, down


def _check_area(path: Path, area: int) -> None:
    if area > _MAX_AREA:
        raise InputError(f"{path}: a sheet's cells are scattered too widely; copy the table to a new workbook")
    check_expansion(path, CELL_BYTES * area)


def _cells_in_chunks(archive: zipfile.ZipFile, sheet: str) -> Iterator[list[tuple[bytes, bytes]]]:
    with archive.open(sheet) as file:
        rest = b""
        while chunk := file.read(2**22):
            yield _CELL_WITH_A_VALUE.findall(rest + chunk)
            rest = chunk[-200:]  # A tag may straddle two chunks.
