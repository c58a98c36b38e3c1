"""Extracting a frozen backbone's features as Ray tasks, before the first trial. Each result is cached at once."""

from collections import deque
from typing import TYPE_CHECKING, Any

import ray
import torch
from ray.exceptions import RayError, RayTaskError

from shiftsweep.core.datasets.paths import find_path
from shiftsweep.core.models.backbone_weights import weights_path
from shiftsweep.errors import SweepError, one_line
from shiftsweep.results.store.places import Place
from shiftsweep.sweeps.on_ray.devices import assigned_device
from shiftsweep.sweeps.on_ray.placement import Placement
from shiftsweep.sweeps.plan.image_samples import ImageSource, with_frozen_backbones
from shiftsweep.sweeps.plan.planning import Sweep
from shiftsweep.sweeps.plan.workplace import Workplace
from shiftsweep.sweeps.schedule.dispatch import WORKER_RETRIES, Dispatcher
from shiftsweep.sweeps.worker.shared_cache import backbone_digests, fetch_shared, share

if TYPE_CHECKING:
    from shiftsweep.sweeps.user_data.columns import Rows
    from shiftsweep.sweeps.user_data.pictures.features import Extractor, Features

_POLL_SECONDS = 0.5


def share_backbones(sweep: Sweep, run_folder: Place) -> None:
    digests = {digest for planned in sweep.cells for config in planned.corners for digest in backbone_digests(config)}
    if digests:
        share(run_folder, map(weights_path, digests))


def extract_features(dispatcher: Dispatcher, placement: Placement, is_shared: bool) -> None:
    """With `is_shared`, other machines take part, and get the features through the run folder."""
    for source in with_frozen_backbones(dispatcher.sweep):
        _extract_missing(dispatcher, placement, source)
        if is_shared and source.sample.feature_cache and not dispatcher.stopping:
            share(dispatcher.store.run_folder, source.sample.feature_cache.files())


def _extract_missing(dispatcher: Dispatcher, placement: Placement, source: ImageSource) -> None:
    cache, folder = source.sample.feature_cache, dispatcher.store.run_folder.absolute()
    assert cache is not None
    waiting = deque((rows, 0) for rows in cache.missing())
    # As for rides: workers are reused on a GPU too, and the retries are ours.
    task = ray.remote(num_cpus=placement.cpus, num_gpus=placement.gpus, max_retries=0, max_calls=0)(_extract)
    sent: dict[Any, tuple[Rows, int]] = {}
    with dispatcher.progress.counting(
        f"Features of {cache.extractor.backbone}", sum(len(rows) for rows, _ in waiting)
    ) as count:
        while (waiting or sent) and not dispatcher.stopping:
            dispatcher.keep_watch(placement.gpus_held(len(sent)))
            while waiting and len(sent) < placement.capacity:
                names = [source.sample.names[row] for row in waiting[0][0]]
                order = cache.extractor, source.data.folder, names, dispatcher.sweep.workplace, folder, placement.cpus
                sent[task.remote(*order)] = waiting.popleft()
            for done in ray.wait(list(sent), timeout=_POLL_SECONDS)[0]:
                rows, deaths = sent.pop(done)
                try:
                    cache.write(rows, ray.get(done))
                except RayError as error:
                    if isinstance(error, RayTaskError) or deaths == WORKER_RETRIES:
                        cause = one_line(getattr(error, "cause", error))
                        raise SweepError(f"cannot extract the features of {source.data.folder}: {cause}") from error
                    waiting.append((rows, deaths + 1))
                else:
                    count(len(rows))
    for unfinished in sent:
        ray.cancel(unfinished, force=True)


def _extract(
    extractor: "Extractor", folder: str, names: list[str], workplace: Workplace, run_folder: Place, threads: int
) -> "Features":
    root = find_path(folder, workplace.enter())
    if not weights_path(extractor.digest).exists():
        fetch_shared(run_folder)
    torch.set_num_threads(threads)
    return extractor.extract([f"{root}/{name}" for name in names], assigned_device())
