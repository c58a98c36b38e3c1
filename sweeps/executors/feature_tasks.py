"""Extracting a frozen backbone's features as tasks, before the first trial. Each result is cached at once."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

from shiftsweep.core.datasets.paths import find_path
from shiftsweep.core.models.backbone_weights import is_cached
from shiftsweep.errors import SweepError
from shiftsweep.results.store.places import PathOrUri
from shiftsweep.sweeps.executors.task_worker import TaskResult, TaskWorker
from shiftsweep.sweeps.executors.tasks import Task, TaskRunner
from shiftsweep.sweeps.plan.image_samples import ImageSource, with_frozen_backbones
from shiftsweep.sweeps.plan.workplace import Workplace
from shiftsweep.sweeps.worker.shared_cache import fetch_shared, share
from shiftsweep.sweeps.worker.watchdog import Watchdog

if TYPE_CHECKING:
    from shiftsweep.sweeps.data.columns import Rows
    from shiftsweep.sweeps.data.image_files.features import Extractor, Features
    from shiftsweep.sweeps.data.image_files.fingerprints import Fingerprints


def extract_features(runner: TaskRunner) -> None:
    dispatcher, device = runner.dispatcher, runner.executor.device
    if dispatcher.sweep.spec.problem:  # The driver has built it, features and all.
        return
    for source in with_frozen_backbones(dispatcher.sweep):
        _extract_missing(runner, source, device)
        if runner.executor.has_other_machines and source.data_set.feature_cache and not dispatcher.stopping:
            share(dispatcher.store.run_folder, source.data_set.feature_cache.files(device))


def _extract_missing(runner: TaskRunner, source: ImageSource, device: str) -> None:
    dispatcher, cache, folder = runner.dispatcher, source.data_set.feature_cache, source.data.folder
    assert cache is not None
    missing = cache.missing(device)
    extract = partial(
        _extract, cache.extractor, folder, dispatcher.sweep.workplace, dispatcher.store.run_folder.absolute()
    )
    with dispatcher.progress.counting(f"Features of {cache.extractor.backbone}", sum(map(len, missing))) as count:

        def keep(rows: "Rows", result: TaskResult) -> None:
            if result.failure:
                raise SweepError(f"cannot extract the features of {folder}: {result.failure.cause}")
            cache.write(rows, result.outputs[0], "cpu" if result.device == "cpu" else "cuda")
            count(len(rows))

        def task(rows: "Rows") -> Task:
            names = [source.data_set.names[row] for row in rows]
            work = partial(extract, names, source.data_set.hashes[rows])
            return Task("features", f"the features of {folder}", work, partial(keep, rows))

        tasks = map(task, missing)
        runner.run(lambda: next(tasks, None))


def _extract(
    extractor: "Extractor",
    folder: str,
    workplace: Workplace,
    run_folder: PathOrUri,
    names: list[str],
    fingerprints: "Fingerprints",
    worker: TaskWorker,
    watchdog: Watchdog,
) -> Iterator["Features"]:
    root = find_path(folder, workplace.enter())
    if not is_cached(extractor.digest):
        fetch_shared(run_folder)
    with watchdog.over(0, is_setting_up=True):
        yield extractor.extract([f"{root}/{name}" for name in names], fingerprints, worker.device)
