"""The command `shift`. It imports scikit-learn only when it runs."""

from pathlib import Path
from typing import Any

import click

import shiftsweep
from shiftsweep.errors import InputError
from shiftsweep.sweeps.cli.shared import warn, write_or_print
from shiftsweep.sweeps.cli.table_options import reading_options, table_options


@click.command()
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@click.option("--target", metavar="COLUMN", required=True, help="What to predict.")
@table_options
@click.option("--out", metavar="PAGE.html", help="Also write the answers as a page.")
@click.option("--seed", type=click.IntRange(min=0), default=0, metavar="N", help="For drawing rows.  [default: 0]")
@reading_options
def shift(files: tuple[str, ...], out: str | None, **options: Any) -> None:
    """Explain what differs between your sites, and which method that calls for."""
    if out is not None:
        _check_page(out)
    found = shiftsweep.shift(files, **options)
    for note in found.notes:
        click.echo(f"note: {note}", err=True)
    warn(found.warnings)
    click.echo(str(found))
    if out is not None:
        click.echo()
        write_or_print(found.to_html(), out, "Page")


def _check_page(out: str) -> None:
    if Path(out).suffix.lower() not in (".html", ".htm") or Path(out).is_dir():
        raise InputError(f"--out {out}: name a page such as shift.html; the text goes to standard output")

    from shiftsweep.results.report.shift_report import PAGE_START
    from shiftsweep.results.store.files import check_replaceable

    check_replaceable(out, lambda start: start.startswith(PAGE_START.encode()), "page of `shiftsweep shift`")
