"""Tables for the terminal, Markdown, LaTeX and CSV. In each, a user's text stays text."""

import re
import textwrap
from collections.abc import Callable, Iterable

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from shiftsweep.results.report.tables.card import card_tables
from shiftsweep.results.report.tables.layout import BOLD, TextTable
from shiftsweep.results.store.attachments import Card

_LATEX = {
    **{character: "\\" + character for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # After a row's `\\`, a bare [ or * would be read as its argument.
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "±": r"$\pm$",
    "\n": " ",
}
# A document without booktabs gets plain rules, and one without graphicx a table of its natural width.
_WITHOUT_PACKAGES = "".join(rf"\providecommand\{name}{{\hline}}" for name in ("toprule", "midrule", "bottomrule"))
_WITHOUT_PACKAGES += r"\providecommand\resizebox[3]{#3}"
_MIN_TERMINAL_WIDTH = 80


def to_terminal(tables: list[TextTable], width: int = 100) -> str:
    width = max(width, _MIN_TERMINAL_WIDTH)
    console = _plain_console()
    with console.capture() as captured:
        for table in tables:
            grid = _plain_grid()
            for index, header in enumerate(table.headers):
                is_text = index in (0, len(table.headers) - 1)
                grid.add_column(Text(header.replace(" ", "\n", 1)), justify="left" if is_text else "right")
            for row in _cells(table, str, "* {}"):
                grid.add_row(*map(Text, row))
            console.print(Text(table.title), width=width)
            console.print(grid)
            for mark, note in table.notes.items():
                console.print(Text(f"{mark}: {note}"), width=width)
            console.print()
        for caption in dict.fromkeys(caption for table in tables for caption in table.captions):
            console.print(Text(re.sub(f"^{BOLD}:", "*:", caption)), width=width)
    return _trimmed(captured.get())


def card_to_terminal(card: Card) -> str:
    """Its sentences are not wrapped, so that an option in one can be copied."""
    console = _plain_console()
    with console.capture() as captured:
        console.print(Text(card.summary), end="\n\n")
        for headers, rows in card_tables(card):
            grid = _plain_grid()
            for header in headers:
                grid.add_column(header, justify="right" if header in ("rows", "missing") else "left")
            for row in rows:
                grid.add_row(*map(Text, row))
            console.print(grid, "")
        for kind, lines in (("note", card.notes), ("warning", card.warnings)):
            for line in lines:
                console.print(Text(f"{kind}: {line}"))
    return _trimmed(captured.get()).rstrip() + "\n"


def to_markdown(tables: list[TextTable], protocol: str = "") -> str:
    def line(cells: Iterable[str]) -> str:
        return "| " + " | ".join(cells) + " |"

    blocks = []
    for table in tables:
        rule = "| --- |" + " ---: |" * (len(table.headers) - 2) + " --- |"
        blocks.append(f"**{_escape_markdown(table.title)}**")
        rows = _cells(table, _escape_markdown, "**{}**")
        blocks.append("\n".join([line(map(_escape_markdown, table.headers)), rule, *map(line, rows)]))
        blocks.append(_escape_markdown(_footer(table)))
    blocks.append(_escape_markdown(protocol))
    return "\n\n".join(filter(None, blocks)) + "\n"


def markdown_paragraph(text: str, command: str, after: str = "") -> str:
    """The `command` is indented, since a fence could be closed by a folder's name."""
    blocks = [_escape_markdown(text), textwrap.indent(command, "    "), _escape_markdown(after)]
    return "".join(f"{block}\n\n" for block in blocks if block)


def to_latex(tables: list[TextTable], protocol: str = "") -> str:
    """`protocol` goes into every caption, since a paper takes one table at a time."""
    blocks = []
    for table in tables:
        lines = [
            r"\begin{table}[ht]",
            r"\centering\footnotesize",
            _WITHOUT_PACKAGES,
            rf"\caption{{{_escape_latex(f'{table.title}. {protocol} {_footer(table)}'.strip())}}}",
            rf"\sbox0{{\begin{{tabular}}{{l{'r' * (len(table.headers) - 2)}l}}",
            r"\toprule",
            " & ".join(_stack_header(header) for header in table.headers) + r" \\",
            r"\midrule",
            *(" & ".join(row) + r" \\" for row in _cells(table, _escape_latex, r"\textbf{{\boldmath {}}}")),
            r"\bottomrule",
            r"\end{tabular}}",
            r"\ifdim\wd0>\linewidth\resizebox{\linewidth}{!}{\usebox0}\else\usebox0\fi",
            r"\end{table}",
        ]
        blocks.append("\n".join(lines))
    return "% Add \\usepackage{booktabs,graphicx} to the preamble.\n" + "\n\n".join(blocks) + "\n"


def to_csv(frame: pd.DataFrame) -> str:
    def defuse(value: object) -> object:
        # A spreadsheet would run these as formulas.
        is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
        return f"'{value}" if is_formula else value

    texts = frame.select_dtypes(exclude="number").astype(object).map(defuse)
    safe = frame.assign(**{str(name): cells for name, cells in texts.items()})
    safe = safe.rename(columns=lambda name: str(defuse(name)))
    return safe.to_csv(index=False, lineterminator="\n")


def _plain_console() -> Console:
    # Never cut a number to fit: a table that is too wide runs over instead.
    return Console(width=10_000, color_system=None, force_jupyter=False, highlight=False)


def _plain_grid() -> Table:
    return Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)


def _trimmed(text: str) -> str:
    return "".join(line.rstrip() + "\n" for line in text.splitlines())


def _cells(table: TextTable, escape: Callable[[str], str], bold: str) -> list[list[str]]:
    return [
        [(bold if (row, column) in table.bold else "{}").format(escape(text)) for column, text in enumerate(cells)]
        for row, cells in enumerate(table.rows)
    ]


def _footer(table: TextTable) -> str:
    return " ".join([*table.captions, *(f"({mark}) {note}." for mark, note in table.notes.items())])


def _stack_header(header: str) -> str:
    return r"\shortstack{" + r"\\".join(map(_escape_latex, header.split(" ", 1))) + "}"


def _escape_markdown(text: str) -> str:
    # An underscore inside a word starts no emphasis, and is easier to read bare.
    return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text.replace("\n", " "))


def _escape_latex(text: str) -> str:
    if re.fullmatch(r"[-+][\d.,e+-]+( to [-+][\d.,e+-]+)?", text):
        return re.sub(r"(?<![\de])[-+]", r"$\g<0>$", text)
    return "".join(_LATEX.get(character, character) for character in text)
