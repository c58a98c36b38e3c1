"""The `shiftsweep` command. It imports torch and Ray only when it has a sweep to run."""

import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import shiftsweep
from shiftsweep.errors import InputError, SweepError, scrub
from shiftsweep.sweeps.cluster.commands import COMMANDS

if TYPE_CHECKING:
    import pandas as pd

_FORMATS = ("table", "html", "csv", "markdown", "latex", "ipynb")
_MAX_CAUSES = 10


class _Commands(click.Group):
    """Turns the errors that a user can act on into one message and an exit status."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except InputError as error:
            _fail(f"error: {error}", 2)
        except SweepError as error:
            _fail(f"error: {error}\nFinished trials are safe. Fix that, and the same command continues.", 1)
        except KeyboardInterrupt as error:
            number = getattr(error, "signal_number", signal.SIGINT)
            _fail("Stopped. The same command continues from here.", 128 + number)


def _fail(message: str, status: int) -> None:
    click.echo(scrub(message), err=True)
    sys.exit(status)


@click.group(cls=_Commands, commands=COMMANDS, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(shiftsweep.__version__, prog_name="shiftsweep")
def main() -> None:
    """Compare methods against distribution shift. Start with `shiftsweep run demo`.

    Exit status: 0 all done, 1 some trial failed, 2 bad input.
    """
    # The tables have ± in them, which not every locale can print.
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="replace")


@main.command()
@click.argument("spec", metavar="SPEC|PRESET")
@click.option("--out", metavar="DIR", help="The run folder, or s3://BUCKET/FOLDER.  [default: runs/NAME]")
@click.option(
    "--set",
    "overrides",
    metavar="KEY=VALUE",
    multiple=True,
    help="Change the spec: a dotted key, a YAML value.",
)
@click.option("--address", metavar="RAY", help="Join this Ray cluster instead of starting a private one.")
@click.option("--data-dir", metavar="DIR", help="Where data is.  [default: $SHIFTSWEEP_DATA or ~/.cache/shiftsweep]")
@click.option("--dry-run", is_flag=True, help="Check the spec, list its trials and estimate their cost.")
def run(
    spec: str,
    out: str | None,
    overrides: tuple[str, ...],
    address: str | None,
    data_dir: str | None,
    dry_run: bool,
) -> None:
    """Run a sweep, or whatever is missing from it, and write its report."""
    if dry_run:
        _show_listing(shiftsweep.dry_run(spec, out, overrides=overrides, data_dir=data_dir, estimate=True))
        return
    finished = shiftsweep.run(spec, out, overrides=overrides, address=address, data_dir=data_dir)

    from shiftsweep.results.reporting import closing_report

    click.echo("\n" + closing_report(finished), nl=False)
    if failures := finished.failures():
        lines = [f"{count} failed, {cause}" for cause, count in failures.most_common(_MAX_CAUSES)]
        _fail("\n".join([*lines, "Tracebacks are in trials.parquet. The same command tries them again."]), 1)


@main.command()
@click.argument("runs", metavar="RUN...", nargs=-1, required=True)
@click.option("--rule", metavar="RULE", help="Show this selection rule alone.")
@click.option("--format", "kind", type=click.Choice(_FORMATS, case_sensitive=False), default="table", show_default=True)
@click.option("--out", metavar="FILE", help="Write to this file instead of standard output.")
def report(runs: tuple[str, ...], rule: str | None, kind: str, out: str | None) -> None:
    """Report on a run, finished or not. Several runs are merged."""
    from shiftsweep.results.files import write_atomically
    from shiftsweep.results.places import locate

    loaded = shiftsweep.load(*runs)
    for warning in loaded.contents.warnings:
        click.echo(f"warning: {warning}", err=True)
    text = shiftsweep.report(loaded, rule=rule, format=kind)
    if out is None and kind in ("html", "ipynb") and sys.stdout.isatty():
        out = str(loaded.folder / f"report.{kind}") if isinstance(loaded.folder, Path) else f"report.{kind}"
        out = out if len(loaded.folders) == 1 else f"merged-report.{kind}"
    if out is None:
        click.echo(text if kind == "table" else text.encode(), nl=False)
        return
    try:
        write_atomically(locate(out).absolute(), text)
    except (SweepError, ValueError) as error:
        raise InputError(f"--out {out}: {error}") from error
    click.echo(f"Report: {out}")


@main.command()
@click.argument("name", required=False)
def presets(name: str | None) -> None:
    """List the presets, or print one to save and edit."""
    found = shiftsweep.presets(name)
    if isinstance(found, str):
        click.echo(found, nl=False)
        return
    for preset, summary in found.items():
        click.echo(f"{preset:<{max(map(len, found))}}  {summary}")


def _show_listing(trials: "pd.DataFrame") -> None:
    for warning in trials.attrs["warnings"]:
        click.echo(f"warning: {warning}", err=True)
    click.echo(trials.astype(object).fillna("-").to_string(index=False))
    missing = int(trials["status"].isin(["to run", "failed"]).sum())
    click.echo(f"{len(trials):,} trials, {missing:,} to run.")
    if "estimate" in trials.attrs:
        click.echo(str(trials.attrs["estimate"]))
