"""CSV and other delimited text."""

import codecs
import csv
import gzip
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from shiftsweep.errors import InputError
from shiftsweep.search_spaces.decoding import LAST_RESORT, USUAL_ENCODINGS, decode
from shiftsweep.sweeps.user_data.reading.layout import HEAD_ROWS, Row, assemble, filled_rows, find_header
from shiftsweep.sweeps.user_data.reading.options import Conventions, ReadOptions, listed
from shiftsweep.sweeps.user_data.reading.raw_table import MAX_BYTES, RawTable

MAX_LINE = 10_000_000

# A comma is last, as a file of decimal commas also splits evenly by it.
_DELIMITERS = "\t;|,"
_EXCEL_HINT = re.compile(r'"?sep=(.)"?\r?\n?')
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_CODE_FENCE = re.compile(r"```\w*\s*")
_CONTROL = re.compile("[\x00-\x08]")


def read_delimited(path: Path, wanted: Collection[str], options: ReadOptions, usual: Conventions) -> RawTable:
    expected = [options.encoding] if options.encoding else ["utf-8", usual.encoding] if usual.encoding else []
    expected = [codecs.lookup(name).name for name in expected or USUAL_ENCODINGS]
    text, encoding = decode(_read_bytes(path), expected)
    _check_text(path, text, options.encoding)
    if encoding == LAST_RESORT and encoding not in expected:
        raise InputError(f"{path}: it is not {options.encoding or 'UTF-8 or Windows-1252'} text; give its --encoding")
    lines = _lines(path, text)
    head = list(islice(lines, 2 * HEAD_ROWS))
    delimiter, columns = options.separator, listed(options.columns)
    if head and (hint := _EXCEL_HINT.fullmatch(head[0])):
        delimiter, head[0] = delimiter or hint[1], "\n"
    delimiter = delimiter or _find_delimiter(head, wanted, columns, usual.delimiter or "")
    table = RawTable(str(path), np.zeros(0, np.int64), "line", "likely" if delimiter == "," else "doubtful")
    if not (options.encoding or encoding.startswith("utf")):
        name = "Windows-1252" if encoding == "cp1252" else encoding
        table.notes.append(f"it is not UTF-8, so it is read as {name}; --encoding names another")
    return assemble(table, _rows(path, chain(head, lines), delimiter), wanted, columns)


def _read_bytes(path: Path) -> bytes:
    chunks, size = [], 0
    with path.open("rb") as raw:
        stream = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
        while chunk := stream.read(2**24):
            chunks.append(chunk)
            if (size := size + len(chunk)) > MAX_BYTES:
                raise InputError(f"{path}: a table may have at most {MAX_BYTES:,} bytes")
    return b"".join(chunks)


def _check_text(path: Path, text: str, given_encoding: str | None) -> None:
    if (place := text.find("\x00")) < 0:
        return
    start = text[:2000]
    if len(_CONTROL.findall(start)) <= len(start) / 100:
        line = len(_LINE.findall(text, 0, place + 1))
        raise InputError(f"{path}, line {line}: it holds a NUL character, which is no text; remove it")
    hint = ""
    for order, halves in (("le", start[1::2]), ("be", start[::2])):
        if not given_encoding and halves.count("\x00") > 0.4 * len(start) and "\x00" * 4 not in start:
            hint = f"; it looks like UTF-16 text, so give --encoding utf-16-{order}"
    raise InputError(f"{path}: not a text, Parquet, Feather, Excel, Stata, SPSS, SAS or .npz table{hint}")


def _lines(path: Path, text: str) -> Iterator[str]:
    is_fenced = text.startswith("```")  # As when it was copied from a chat or a README.
    for found in _LINE.finditer(text):
        if found.end() - found.start() > MAX_LINE:
            raise InputError(f"{path}: a line of a table may have at most {MAX_LINE:,} characters")
        yield "\n" if is_fenced and _CODE_FENCE.fullmatch(found[0]) else found[0].removeprefix("\ufeff")


def _rows(path: Path, lines: Iterable[str], delimiter: str) -> Iterator[Row]:
    reader, line = _reader(lines, delimiter, strict=True), 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{path}, line {line}: a quotation mark is not closed where its cell ends, or the cell is too long "
            f'({error}); inside a quoted cell, write one as ""'
        ) from error


def _reader(lines: Iterable[str], delimiter: str, strict: bool) -> Any:
    trimmed = (line.strip() + "\n" for line in lines) if delimiter == " " else lines
    return csv.reader(trimmed, delimiter=delimiter, skipinitialspace=True, strict=strict)


def _find_delimiter(lines: list[str], wanted: Collection[str], columns: list[str], usual: str) -> str:
    def score(delimiter: str) -> tuple[bool, bool, float]:
        rows: list[Row] = []
        with suppress(csv.Error):
            rows = list(filled_rows(enumerate(_reader(lines, delimiter, strict=False))))
        header = find_header(rows, wanted, columns)
        rows = rows[header or 0 :]
        width, count = Counter(len(cells) for _, cells in rows[::-1]).most_common(1)[0] if rows else (0, 0)
        has_header = header is not None and len(rows[0][1]) > 1
        return has_header, width == len(columns) > 1, count / len(rows) if width > 1 else 0.0

    scores = {delimiter: score(delimiter) for delimiter in _DELIMITERS + usual.strip()}
    best = max(scores, key=scores.__getitem__)
    if any(scores[best]):
        return best
    has_header, _, evenness = score(" ")
    return (
        " "
        if has_header or (evenness > 0.9 and find_header([(1, [line]) for line in lines], wanted, ()) is None)
        else ","
    )
