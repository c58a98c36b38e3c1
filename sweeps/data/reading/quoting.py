"""Splitting lines into cells, where a quotation mark may be no more than a character of the text."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain, islice, tee
from typing import NamedTuple

from shiftsweep.sweeps.data.reading.layout import NUMBER, Row
from shiftsweep.wording import counted, first_few

_SAMPLE_ROWS = 50
_DIGITS = re.compile(r"\d+")
_DOUBLED = re.compile(r'\w""|""\w')
MAX_LINE = 10_000_000

csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))


class _Record(NamedTuple):
    """Lines that standard CSV takes as one row. It has no `cells` if a quotation mark is not closed at a cell's end."""

    lines: list[str]
    cells: list[str] | None


class Splitter:
    """Reads standard CSV, but for the marks that would break a row or swallow others, which stay in their cells.

    The `head` of the file shows what its rows are like. `strays` and `joined` say what was found.
    """

    def __init__(self, delimiter: str, head: Sequence[str]) -> None:
        self.strays: list[int] = []
        self.joined: list[range] = []
        self._delimiter, end = delimiter, re.escape(delimiter)
        # A quoted cell has its inner marks doubled, or has them bare, or no cell is quoted.
        quoted_forms = (r'(?:[^"]|"")*+', rf'(?:(?!{end} *").)*?', "(?!)")
        self._cells = [re.compile(rf' *+(?:"({form})" *?|([^{end}]*))({end}|\Z)') for form in quoted_forms]
        widths, plain = Counter[int](), []
        for lines, cells in self._records(head):
            if cells and len(lines) == 1:
                plain.append(cells)
            else:  # Half a vote, as the line may be only the start of a row.
                widths[len(self._split(lines[0], 0))] += 1
            widths[len(cells or ())] += 2
        self._width = max((width for width in widths if width > 1), key=lambda n: (widths[n], n), default=1)
        if len(plain) > 1 and max(map(len, plain)) == 1 and widths[1] > widths[self._width]:
            self._width = 1
        self._sample = plain[:_SAMPLE_ROWS]

    def rows(self, lines: Iterable[str]) -> Iterator[Row]:
        rest, number, again = iter(lines), 1, list[str]()
        while True:
            for taken, cells in self._records(chain(again, rest)):
                if cells is None or self._has_stray(taken, cells):
                    break
                if len(taken) > 1:
                    self.joined.append(range(number, number + len(taken)))
                yield number, cells
                number += len(taken)
            else:
                return
            self.strays.append(number)
            # Only the last line has another single mark, so only that one can begin a cell of several lines.
            taken, again = (taken[:-1], taken[-1:]) if len(taken) > 1 else (taken, [])
            yield from enumerate((self._split(line, self._width) for line in taken), start=number)
            number += len(taken)

    def notes(self) -> Iterator[str]:
        if self.strays:
            places = ", ".join(first_few(list(map(str, self.strays)), 5))
            yield f"a quotation mark that encloses no cell is read as text, in line {places}"
        if self.joined:
            longest, extra = max(self.joined, key=len), sum(map(len, self.joined)) - len(self.joined)
            yield (
                f"its quoted cells hold {counted(extra, 'line break')}, so that "
                f"lines {longest[0]} to {longest[-1]} are one row"
            )

    def _records(self, lines: Iterable[str]) -> Iterator[_Record]:
        lines, written = tee((line.strip() + "\n" for line in lines) if self._delimiter == " " else lines)
        reader = csv.reader(lines, delimiter=self._delimiter, skipinitialspace=True, strict=True)
        while True:
            before, cells = reader.line_num, None
            try:
                cells = next(reader)
            except StopIteration:
                return
            except csv.Error:
                pass
            yield _Record(list(islice(written, reader.line_num - before)), cells)

    def _has_stray(self, lines: list[str], cells: list[str]) -> bool:
        # Text has commas, but hardly ever tabs.
        is_tabbed = self._delimiter == "\t" and self._width > 1
        if len(lines) == 1:
            return is_tabbed and len(cells) != self._width and len(self._split(lines[0], self._width)) == self._width
        first, *others = (self._split(line, self._width) for line in lines if line.strip())
        # Whoever doubles a mark inside a text has quoted that text.
        if len(first) != self._width or _DOUBLED.search("".join(lines)):
            return False
        rows = [row for row in others if len(row) == self._width]
        if len(cells) != self._width:
            return True
        return 2 * len(rows) > len(others) and (is_tabbed or self._have_usual_values([first, *rows]))

    def _have_usual_values(self, rows: list[list[str]]) -> bool:
        """Between the two marks. The lines of an address may be as wide as a row, but they are words."""
        own = next((place for place, cell in enumerate(rows[0]) if cell.startswith('"')), 0)
        first, *middle, last = ([(place, _shape(cell)) for place, cell in enumerate(row)] for row in rows)
        known = {pair for pair in (*self._known, *first[:own], *last[own + 1 :]) if pair[1] and pair[0] != own}
        enclosed = [[pair for pair in cells if pair[1]] for cells in (first[own + 1 :], *middle, last[:own])]
        are_usual = [3 * len(known.intersection(cells)) >= len(cells) for cells in enclosed if cells]
        return 2 * sum(are_usual) > len(are_usual)

    @cached_property
    def _known(self) -> set[tuple[int, str]]:
        return {pair for cells in self._sample for pair in enumerate(map(_shape, cells))}

    def _split(self, line: str, width: int) -> list[str]:
        """In the first way that gives `width` cells, or else with the well-formed quoted cells alone."""
        line, ways = line.rstrip("\r\n"), []
        for pattern in self._cells:
            ways.append(cells := list[str]())
            for found in pattern.finditer(line):
                cells.append(found[2] if found[1] is None else found[1].replace('""', '"'))
                if not found[3]:
                    break
            if len(cells) == width or not width:
                return cells
        return ways[0]


def _shape(cell: str) -> str:
    """The same for all numbers, and for dates or ids of one form."""
    return "0" if NUMBER.fullmatch(cell) else _DIGITS.sub("0", cell.strip())
