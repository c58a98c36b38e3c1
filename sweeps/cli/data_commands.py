"""The commands for a user's own files. They import torch and scikit-learn only when they run."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import click

import shiftsweep
from shiftsweep.errors import InputError, SweepError
from shiftsweep.sweeps.cli.options import (
    data_option,
    list_option,
    reading_options,
    running_options,
    table_options,
    trust_option,
)
from shiftsweep.sweeps.cli.output import show_ending, show_listing, warn, write_or_print

_PREDICTIONS = (b"row,prediction", b"file,prediction")


@click.command()
@click.argument("files", metavar="FILE...|FOLDER", nargs=-1, required=True)
@click.option("--target", metavar="COLUMN", help="What to predict. A folder of images needs none.")
@table_options
@click.option("--group", metavar="COLUMN", help="An attribute that makes a group with each class.")
@click.option(
    "--test-env",
    metavar="VALUE",
    multiple=True,
    help="Hold out this one, `each`, or `5 folds`.  [default: each, or 10 folds of 20 or more]",
)
@click.option("--train-on-all", is_flag=True, help="Hold none out, to train a model to deploy.")
@click.option("--out", metavar="DIR", help="The run folder.  [default: runs/compare-TARGET]")
@click.option("--keep-columns", type=int, metavar="K", help="The sparse method's budget.  [default: half of them]")
@click.option(
    "--metric",
    metavar="NAME",
    help="The score to choose by, such as auroc, mae or module:function.  [default: log_loss, or rmse]",
)
@click.option(
    "--tune", type=float, metavar="MINUTES", help="First search every method's settings, for about this long."
)
@click.option("--ensemble", is_flag=True, help="Also score a weighted average of the best models.")
@click.option("--model", metavar="NAME", help="mlp, conv_net, a torchvision model, or module:object.")
@click.option("--penalty", metavar="MODULE:OBJECT", help="Also run this penalty of your own.")
@click.option(
    "--size", type=int, metavar="PIXELS", help="The side that images are scaled to.  [default: 64, or the backbone's]"
)
@click.option("--backbone", metavar="NAME", help="A pretrained network for images or text: a hub name or a folder.")
@click.option("--backbone-precision", metavar="bf16", help="Extract its features faster, on hardware with bfloat16.")
@click.option("--finetune", is_flag=True, help="Train the backbone too, instead of using its frozen features.")
@click.option("--metadata", metavar="FILE", help="A table of each image's path, label, environment, group and split.")
@click.option("--skip-unreadable", is_flag=True, default=None, help="Leave out the images that cannot be read.")
@reading_options
@running_options
@click.option("--dry-run", is_flag=True, help="Print the data card and estimate the cost.")
def compare(files: tuple[str, ...], dry_run: bool, address: str | None, ray: bool, **options: Any) -> None:
    """Compare methods on your own files, holding out each site, or each fold of many."""
    from shiftsweep.sweeps.executors.on_ray.ray_session import head_start

    if dry_run:
        from shiftsweep.sweeps.api.compare.comparing import plan_comparison
        from shiftsweep.sweeps.executors.driver import list_source

        source, folder = plan_comparison(files, ray=ray, **options)
        show_listing(list_source(source, folder, None, estimate=True, ray=ray), each_trial=False)
    else:
        with head_start(ray, address, "sklearn.ensemble"):
            finished = shiftsweep.compare(files, address=address, ray=ray, **options)
        show_ending(finished)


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


def _costs(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> float | dict[str, float] | None:
    try:
        costs = {name: float(number) for name, _, number in (text.rpartition("=") for text in given)}
    except ValueError as error:
        raise InputError("--cost: give a number such as 10, or a class and a number such as ill=10") from error
    if len(costs) < len(given) or ("" in costs and len(costs) > 1):
        raise InputError("--cost: give one number, or CLASS=N once for each class")
    return costs.get("", costs or None)


@click.command()
@click.argument("run")
@click.option("--out", metavar="FILE", required=True, help="The file to write, such as model.safetensors.")
@click.option("--onnx", is_flag=True, help="Write ONNX, for onnxruntime, instead of a file for `predict`.")
@click.option(
    "--method", metavar="NAME", help="A method, or `ensemble`.  [default: the one that the report recommends]"
)
@click.option("--force", is_flag=True, help="Export a model even if it is no better than a constant prediction.")
@click.option("--recall", type=float, metavar="SHARE", help="Set the threshold to find this share of the positives.")
@click.option("--precision", type=float, metavar="SHARE", help="Set it so that this share of the alarms is right.")
@click.option(
    "--cost",
    metavar="[CLASS=]N",
    multiple=True,
    callback=_costs,
    help="Set it by costs: missing a positive, or a row of CLASS, is as bad as N other mistakes. May be repeated.",
)
@click.option("--positive", metavar="CLASS", help="The class that those three are about.  [default: the rarest]")
@click.option("--refit/--no-refit", default=True, help="Train again on all your rows, or take a stored trial's model.")
@click.option("--seed", type=int, help="The stored trial with this seed, not refitted.")
@click.option("--test-env", metavar="VALUE", help="The stored trial that held this one out, not refitted.")
@click.option("--trial", metavar="ID", help="The stored trial whose id starts so, not refitted.")
@click.option("--rule", metavar="RULE", help="[default: the run's own]")
@click.option("--solution", metavar="FINGERPRINT", help="Of a ridge search.  [default: the best validation score]")
@click.option("--ensemble", type=int, metavar="K", help="Average a ridge search's K most different good solutions.")
@click.option(
    "--within", type=float, metavar="SHARE", help="How far below the best a good one may be.  [default: 0.02]"
)
@data_option
@trust_option
def export(run: str, **options: Any) -> None:
    """Refit a run's recommended method on all rows, and save it with its preprocessing, as one file without pickle."""
    saved = shiftsweep.export(run, **options)
    warn(saved["warnings"])
    click.echo(f"{saved['summary']}\nModel: {options['out']}")


@click.command()
@click.argument("exported", metavar="MODEL")
@click.argument("file", metavar="FILE|FOLDER")
@click.option("--out", metavar="FILE", help="Write the CSV here instead of to standard output.")
@click.option("--model", metavar="MODULE:OBJECT", help="Your own model's code, which is imported only if named here.")
@click.option("--adapt-prior", is_flag=True, help="Correct for each site's class rates, estimated without labels.")
@list_option("--copy", "Columns, such as an id, to copy to the output as they are written.")
@click.option("--strict", is_flag=True, help="Fail on any warning, and leave no predictions at --out.")
@click.option("--skip-unreadable", is_flag=True, help="Leave out the images that cannot be read.")
@reading_options
def predict(exported: str, file: str, out: str | None, **options: Any) -> None:
    """Predict each row of a file with an exported model. If the file has the target, score it too."""
    from shiftsweep.results.store.files import check_replaceable
    from shiftsweep.sweeps.api.predicting import describe_class_rates, describe_scores, predictions_as_csv

    if out:
        check_replaceable(out, lambda start: start.startswith(_PREDICTIONS), "predictions")
    try:
        predictions = shiftsweep.predict(exported, file, **options)
        write_or_print(predictions_as_csv(predictions), out, "Predictions")
    except BaseException:
        if out and options["strict"]:
            _remove_stale(out, file)
        raise
    warn(predictions.attrs["warnings"])
    for line in (*describe_class_rates(predictions), *describe_scores(predictions)):
        click.echo(line, err=True)


def _remove_stale(out: str, source: str) -> None:
    """An earlier call's predictions would pass for those of this one."""
    from shiftsweep.results.store.places import locate

    with suppress(OSError, InputError, SweepError):
        place = locate(out)
        is_source = isinstance(place, Path) and place.resolve() == Path(source).expanduser().resolve()
        if not is_source and place.is_file() and place.read_bytes().startswith(_PREDICTIONS):
            place.unlink()


COMMANDS = (compare, shift, export, predict)
