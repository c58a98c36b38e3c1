"""What a workbook writes once and calamine would copy into many cells, counted before it does."""

import re
import zipfile
from pathlib import Path

from shiftsweep.size_limits import check_expansion

# What a cell counts as, even an empty one. Calamine takes 32 bytes for it, and Python more.
CELL_BYTES = 2
_LONG_TEXT = 1000
_SHARED_TEXT = re.compile(rb' t="s"[^>]*>\s*<(?:\w+:)?v>(\d{1,9})<')
_ROWS_REPEATED = re.compile(rb'number-rows-repeated="(\d{1,18})"')
_COLUMNS_REPEATED = re.compile(rb'number-columns-repeated="(\d{1,18})"')


def check_repeats(path: Path) -> None:
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        if "content.xml" in archive.namelist():
            size = sum(map(_open_document_bytes, archive.read("content.xml").split(b"<table:table ")))
        else:
            size = _shared_text_bytes(archive)
    check_expansion(path, size)


def _open_document_bytes(sheet: bytes) -> int:
    """Of the rectangle up to its last value, and of the text in it. The blanks beyond that cost nothing."""
    rows = height = width = text = 0
    for row in sheet.split(b"<table:table-row")[1:]:
        times = int(found[1]) if (found := _ROWS_REPEATED.search(row)) else 1
        rows += times
        if (last := row.rfind(b"office:value-type")) >= 0:
            filled = row[: row.find(b">", last)]
            copies = sum(int(count) - 1 for count in _COLUMNS_REPEATED.findall(filled))
            cells = filled.count(b"<table:table-cell") + filled.count(b"<table:covered-table-cell") + copies
            height, width, text = rows, max(width, cells), text + times * len(row)
    return CELL_BYTES * height * width + text


def _shared_text_bytes(archive: zipfile.ZipFile) -> int:
    """Of an .xlsx file. Short texts take little more than the references to them, and are not worth a search."""
    if "xl/sharedStrings.xml" not in archive.namelist():
        return 0
    texts = re.split(rb"</(?:\w+:)?si>", archive.read("xl/sharedStrings.xml"))
    long = {number: len(text) for number, text in enumerate(texts) if len(text) > _LONG_TEXT}
    sheets = [name for name in archive.namelist() if long and name.startswith("xl/worksheets/")]
    return sum(long.get(int(found[1]), 0) for name in sheets for found in _SHARED_TEXT.finditer(archive.read(name)))
