"""The commands `init` and `schema`."""

import json
import shlex

import click

import shiftsweep


@click.command()
@click.argument("folder", metavar="[DIR]", default=".")
def init(folder: str) -> None:
    """Start a project: a spec that runs as it is, with a data set, a model and a method to edit."""
    written = shiftsweep.init(folder)
    enter = "" if folder == "." else f"cd {shlex.quote(folder)} && "
    click.echo(f"Wrote {', '.join(path.name for path in written)}.\nTo run it: {enter}shiftsweep run sweep.yaml")


@click.command()
@click.option("--markdown", is_flag=True, help="Print the same keys as a reference page.")
def schema(markdown: bool) -> None:
    """Print the JSON Schema of a spec, for an editor to complete and check it."""
    from shiftsweep.sweeps.api.project.reference import reference_page

    text = reference_page() if markdown else json.dumps(shiftsweep.schema(), indent=1) + "\n"
    click.echo(text.encode(), nl=False)


COMMANDS = (init, schema)
