"""The commands that talk to a cluster. Like the others, they import Ray only when they run."""

import os
import shlex
import sys
from dataclasses import fields
from typing import Any

import click

import shiftsweep
from shiftsweep.sweeps.cli.options import set_option, test_option, trust_option
from shiftsweep.sweeps.cli.watch_commands import show_status

_address = click.option(
    "--address",
    metavar="URL",
    help="The cluster's dashboard.  [default: $RAY_API_SERVER_ADDRESS or http://127.0.0.1:8265]",
)
_slurm = click.option(
    "--slurm", is_flag=True, help="Look on Slurm.  [default: if you have submitted to it, and give no address]"
)
_job = click.argument("job", metavar="[NAME|JOB]", required=False)


@click.command()
@click.argument("spec", metavar="SPEC|PRESET")
@click.option(
    "--out",
    metavar="URI",
    help="s3://BUCKET/FOLDER or a shared path.  [default: the cluster's storage/NAME, or runs/NAME on Slurm]",
)
@set_option
@trust_option
@_address
@click.option("--data-dir", metavar="DIR", help="A data folder on this machine to ship, or on Slurm to read in place.")
@click.option("--include", metavar="PATH", multiple=True, help="Ship this file or folder too.")
@click.option("--wait", is_flag=True, help="Stay until the sweep has ended, and exit with 1 unless it is done.")
@click.option("--slurm", is_flag=True, help="Submit a Slurm batch job. The options below need this.")
@click.option("--partition", metavar="NAME", help="The partition to queue in.")
@click.option("--nodes", type=int, metavar="N", help="How many nodes.  [default: 1]")
@click.option("--gpus", type=int, metavar="N", help="GPUs on each node.")
@click.option("--cpus", type=int, metavar="N", help="CPUs on each node.  [default: one worker's, for each GPU]")
@click.option("--time", metavar="TIME", help="The limit of each run, such as 8:00:00. The job then requeues itself.")
@click.option("--sbatch", metavar="OPTION", multiple=True, help="Another option of sbatch: --sbatch=--mem=16G.")
@click.option("--dry-run", is_flag=True, help="Print the batch script, and submit nothing.")
def submit(
    spec: str, address: str | None, include: tuple[str, ...], wait: bool, slurm: bool, dry_run: bool, **options: Any
) -> None:
    """Start a sweep on a Ray cluster or on Slurm, or resume it there."""
    allocation = {item.name: options.pop(item.name) for item in fields(shiftsweep.Slurm)}
    given = [name for name, value in allocation.items() if value not in (None, ())]
    if (given or dry_run) and not slurm:
        raise shiftsweep.InputError(f"--{given[0] if given else 'dry-run'} is for Slurm; add --slurm")
    wanted = shiftsweep.Slurm(**allocation)
    if dry_run:
        from shiftsweep.sweeps.cluster.backends import refuse_ray_options

        refuse_ray_options(address, include)
        click.echo(shiftsweep.slurm_script(spec, slurm=wanted, **options), nl=False)
        return
    if not slurm:
        click.echo("Shipping the sweep and checking the cluster...", err=True)
    try:
        job = shiftsweep.submit(
            spec, address=address, include=include, wait=wait, slurm=wanted if slurm else False, **options
        )
    except KeyboardInterrupt:
        click.echo("Left. A job that was submitted goes on: see `shiftsweep status`.", err=True)
        sys.exit(130)
    click.echo(str(job))
    if job.is_active:
        click.echo(f"It goes on without this machine. Next: shiftsweep status {job.name}")
    elif not slurm:
        click.echo(f"Next: shiftsweep fetch {job.name}")
    elif job.trials:
        click.echo(f"Next: shiftsweep report {shlex.quote(job.folder or '')}")
    sys.exit(int(job.state in ("failed", "stopped")))


@click.command()
@click.argument("job", metavar="[RUN|NAME|JOB]", required=False)
@_address
@_slurm
@test_option
def status(job: str | None, address: str | None, slurm: bool, shows_test: bool) -> None:
    """Show a run folder's progress, or a cluster's sweeps: their trials and the best result so far."""
    if job and (job in (".", "..") or os.sep in job or "/" in job):
        show_status(job, shows_test)
    try:
        jobs = shiftsweep.status(job, address=address, slurm=slurm)
    except (shiftsweep.InputError, shiftsweep.SweepError):
        # A bare name is a job's first, since `fetch` makes a folder of that name.
        if job and not (address or slurm) and os.path.isdir(job):  # noqa: PTH112
            show_status(job, shows_test)
        raise
    click.echo("\n".join(map(str, jobs)) or "No sweep has been submitted to this cluster.")
    sys.exit(int(any(found.state == "failed" for found in jobs)))


@click.command()
@_job
@_address
@_slurm
@click.option("--follow", "-f", is_flag=True, help="Keep printing until the sweep ends.")
def logs(job: str | None, address: str | None, slurm: bool, follow: bool) -> None:
    """Print the output of a sweep on a cluster."""
    try:
        for piece in shiftsweep.logs(job, address=address, slurm=slurm, follow=follow):
            click.echo(piece, nl=False)
    except KeyboardInterrupt:
        sys.exit(130)


@click.command()
@_job
@_address
@_slurm
def stop(job: str | None, address: str | None, slurm: bool) -> None:
    """Stop a sweep on a cluster. Submitting it again resumes."""
    click.echo(str(shiftsweep.stop(job, address=address, slurm=slurm)))


@click.command()
@click.argument("job", metavar="[NAME|JOB|URI|PATH]", required=False)
@click.option("--out", metavar="DIR", help="The folder to fetch into.  [default: runs/NAME]")
@_address
@click.option("--checkpoints", is_flag=True, help="Bring the trials' checkpoints too.")
def fetch(job: str | None, out: str | None, address: str | None, checkpoints: bool) -> None:
    """Copy a sweep's results here, finished or not, and write its report."""
    from shiftsweep.results.report.reporting import closing_report
    from shiftsweep.sweeps.cluster.backends import refuse_fetch_from_slurm

    refuse_fetch_from_slurm(job, address)
    fetched = shiftsweep.fetch(job, out, address=address, checkpoints=checkpoints)
    click.echo(closing_report(fetched), nl=False)
    sys.exit(int(not fetched.ok))


COMMANDS = (submit, status, logs, stop, fetch)
