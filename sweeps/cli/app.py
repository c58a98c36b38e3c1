"""The `shiftsweep` command. It imports torch and Ray only when it has a sweep to run."""

import signal
import sys
from pathlib import Path
from typing import Any

import click

import shiftsweep
from shiftsweep.errors import InputError, SweepError
from shiftsweep.search_spaces.catalog import PRESET_GROUPS
from shiftsweep.sweeps.cli import cluster_commands, data_commands, project_commands, watch_commands
from shiftsweep.sweeps.cli.options import data_option, running_options, trust_option
from shiftsweep.sweeps.cli.output import fail, show_ending, show_listing, warn, write_or_print

_FORMATS = ("table", "html", "csv", "markdown", "latex", "ipynb")
_EXTENSIONS = {".html": "html", ".htm": "html", ".csv": "csv", ".md": "markdown", ".tex": "latex", ".ipynb": "ipynb"}


class _Commands(click.Group):
    """Turns the errors that a user can act on into one message and an exit status."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except InputError as error:
            fail(f"error: {error}", 2)
        except SweepError as error:
            fail(f"error: {error}\nFinished trials are safe. Fix that, and the same command continues.", 1)
        except KeyboardInterrupt as error:
            number = getattr(error, "signal_number", signal.SIGINT)
            fail("Stopped. The same command continues from here.", 128 + number)


@click.group(
    cls=_Commands,
    commands=[
        *project_commands.COMMANDS,
        *watch_commands.COMMANDS,
        *data_commands.COMMANDS,
        *cluster_commands.COMMANDS,
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(shiftsweep.__version__, prog_name="shiftsweep")
def main() -> None:
    """Compare methods against distribution shift. Start with `run demo`, `init`, or `compare` on your files.

    Exit status: 0 all done, 1 some trial failed, 2 bad input, 3 stopped by a limit.
    """
    # The tables have ± in them, which not every locale can print.
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="replace")


@main.command()
@click.argument("spec", metavar="SPEC|PRESET")
@click.option("--out", metavar="DIR", help="The run folder, or s3://BUCKET/FOLDER.  [default: runs/NAME]")
@running_options
@data_option
@trust_option
@click.option("--dry-run", is_flag=True, help="Check the spec, list its trials and estimate their cost.")
def run(spec: str, out: str | None, address: str | None, ray: bool, dry_run: bool, **options: Any) -> None:
    """Run a sweep, or whatever is missing from it, and write its report."""
    if dry_run:
        show_listing(shiftsweep.dry_run(spec, out, estimate=True, ray=ray, **options))
    else:
        show_ending(shiftsweep.run(spec, out, address=address, ray=ray, **options))


@main.command()
@click.argument("runs", metavar="RUN...", nargs=-1, required=True)
@click.option("--rule", metavar="RULE", help="Show this selection rule alone.")
@click.option("--against", metavar="METHOD", help="Test each method's paired difference from this one.")
@click.option(
    "--format",
    "kind",
    type=click.Choice(_FORMATS, case_sensitive=False),
    help="[default: from the extension of --out, or else table]",
)
@click.option("--out", metavar="FILE", help="Write to this file instead of standard output.")
@click.option("--figures", metavar="DIR", help="Also write each plot there as PDF and SVG, with its data as CSV.")
def report(
    runs: tuple[str, ...], rule: str | None, against: str | None, kind: str | None, out: str | None, figures: str | None
) -> None:
    """Report on a run, finished or not. Several runs are merged."""
    loaded = shiftsweep.load(*runs)
    warn(loaded.contents.warnings)
    suffix = Path(out or "").suffix.lower()
    if kind is None and suffix in (".pdf", ".svg", ".png"):
        raise InputError(f"--out {out}: a report is no {suffix} file; `--figures DIR` writes the plots as PDF and SVG")
    kind = kind or _EXTENSIONS.get(suffix, "table")
    text = shiftsweep.report(loaded, rule=rule, format=kind, against=against, figures=figures)
    if against is not None and (out or kind != "table"):
        from shiftsweep.results.analysis.claims.budgets import warn_of_budgets

        warn(warn_of_budgets(loaded.cells))
    if figures is not None:
        click.echo(f"Figures: {figures}", err=True)
    if out is None and kind in ("html", "ipynb") and sys.stdout.isatty():
        out = str(loaded.folder / f"report.{kind}") if isinstance(loaded.folder, Path) else f"report.{kind}"
        out = out if len(loaded.folders) == 1 else f"merged-report.{kind}"
    if out is None and kind == "table":
        click.echo(text, nl=False)
    else:
        write_or_print(text, out, "Report")


@main.command()
@click.argument("name", required=False)
def presets(name: str | None) -> None:
    """List the presets, or print one to save and edit."""
    found = shiftsweep.presets(name)
    if isinstance(found, str):
        click.echo(found, nl=False)
        return
    for group, names in PRESET_GROUPS.items():
        click.echo(f"{group}:")
        for preset in names:
            click.echo(f"  {preset:<{max(map(len, found))}}  {found[preset]}")
