"""The commands `ui`, `show` and `debug`, and `status` for a folder. None of them changes a run."""

import sys
import traceback
from contextlib import suppress
from typing import TYPE_CHECKING

import click

import shiftsweep
from shiftsweep.errors import InputError, scrub
from shiftsweep.extras import require_extra
from shiftsweep.names import printable
from shiftsweep.sweeps.cli.options import data_option, test_option, trust_option
from shiftsweep.sweeps.cli.output import warn

if TYPE_CHECKING:
    from shiftsweep.results.report.run import Run


@click.command()
@click.argument("folder", metavar="[RUN|FOLDER OF RUNS]", default="runs")
@click.option("--port", type=click.IntRange(0, 65535), metavar="N", help="[default: 8642, or else any free one]")
def ui(folder: str, port: int | None) -> None:
    """Watch a sweep in your browser, while it runs or afterwards."""
    from shiftsweep.results.ui.server import serve

    require_extra("ui", "the live page")
    with suppress(KeyboardInterrupt):
        serve(folder, port, lambda address: click.echo(f"Open {address}\nCtrl-C stops this page, and not the sweep."))


@click.command()
@click.argument("run")
@click.argument("trial", required=False)
@test_option
def show(run: str, trial: str | None, shows_test: bool) -> None:
    """Show a trial's curves, diagnosis and error, by the start of its id. Without one, list the trials."""
    from shiftsweep.results.report.terminal_views import describe_one_trial, list_trials

    loaded = _load(run)
    click.echo(
        list_trials(loaded, shows_test) if trial is None else describe_one_trial(loaded, trial, shows_test), nl=False
    )


@click.command()
@click.argument("run")
@click.argument("trial")
@click.option("--pdb", "uses_pdb", is_flag=True, help="Open Python's debugger where it fails.")
@data_option
@trust_option
def debug(run: str, trial: str, uses_pdb: bool, data_dir: str | None, trust_code: bool) -> None:
    """Run one trial again in this process, without Ray and without changing the run folder."""
    loaded = _load(run)

    from shiftsweep.results.analysis.diagnoses import diagnose_trial
    from shiftsweep.sweeps.plan.locating import guard_run
    from shiftsweep.sweeps.worker.building import as_a_worker
    from shiftsweep.sweeps.worker.debugging import find_plan, rerun

    plan, facts = find_plan(loaded, trial), loaded.cells[0].cell.facts
    with guard_run(loaded.folder, trust_code), as_a_worker(loaded.folder, plan, data_dir) as folder:
        try:
            record = rerun(loaded, plan, folder, lambda line: click.echo(printable(line)))
        except (Exception, SystemExit) as error:
            if isinstance(error, InputError) and not uses_pdb:
                raise
            click.echo(scrub(traceback.format_exc()), err=True, nl=False)
            if (stored := loaded.contents.records.get(plan.trial_id)) and stored.status == "diverged":
                click.echo(f"Diagnosis: {diagnose_trial(stored, facts, loaded.rules[0])[0]}", err=True)
            if uses_pdb:
                import pdb

                pdb.post_mortem(error.__traceback__)
            sys.exit(1)
    found = diagnose_trial(record, facts, loaded.rules[0]) if record else []
    click.echo(printable("\n".join(["It ran to its end.", *(f"Diagnosis: {item}" for item in found)])))


def show_status(run: str, shows_test: bool) -> None:
    from shiftsweep.results.report.terminal_views import describe_status

    loaded = _load(run)
    click.echo(describe_status(loaded, shows_test))
    sys.exit(int(not loaded.ok))


def _load(run: str) -> "Run":
    loaded = shiftsweep.load(run)
    warn(loaded.contents.warnings)
    return loaded


COMMANDS = (ui, show, debug)
