"""One trial as a Trainable, for a user's own Tuner."""

import os
from functools import partial
from pathlib import Path
from typing import Any

from ray import tune

from shiftsweep.core.datasets.paths import resolve_data_dir
from shiftsweep.core.defaults import Defaults
from shiftsweep.core.evaluation.metrics import sign_of
from shiftsweep.results.analysis.selection import RULES
from shiftsweep.results.store.curves import Curves
from shiftsweep.results.store.records import TrialPlan
from shiftsweep.search_spaces.shorthand import expand_component, expand_metrics
from shiftsweep.search_spaces.values import coerce
from shiftsweep.sweeps.executors.on_ray.ray_worker import assigned_device
from shiftsweep.sweeps.plan.methods import find_method
from shiftsweep.sweeps.plan.resolving.training_resolver import TrainingResolver
from shiftsweep.sweeps.plan.workplace import add_import_paths
from shiftsweep.sweeps.worker.building import build_trial

_STATE_FILE = "trial.ckpt"


class Trainable(tune.Trainable):
    """One trial for your own `tune.Tuner`. Each iteration trains up to the next evaluation.

    The config takes `method`, `seed`, `data`, `model`, `penalty`, `train`, `metric`, `metrics`, `data_dir`, and any
    setting by its short name, such as `width`. Results are `split/environment/metric`, `step`, and the score so far
    under the rules `worst_env`, `train_domain` and `last`. It saves and restores Tune's checkpoints, and supports
    `reuse_actors`.
    """

    def setup(self, config: dict[str, Any]) -> None:
        given = dict(config)
        # Tune has moved this process into the trial's folder.
        home = Path(os.environ.get("TUNE_ORIG_WORKING_DIR", "."))
        add_import_paths([str(home)])
        folder = given.pop("data_dir", None) or os.environ.get("SHIFTSWEEP_DATA")
        data_dir = resolve_data_dir(folder and home / Path(folder).expanduser())
        method = find_method("method", coerce("method", given.pop("method", None), str))
        seed = coerce("seed", given.pop("seed", 0), int)
        data, model = (expand_component(key, given.pop(key, {})) for key in ("data", "model"))
        sections = {"data": data, "model": model, "train": given.pop("train", {})}
        if "penalty" in given:
            sections["penalty"] = expand_component("penalty", given.pop("penalty"))
        metrics = expand_metrics("metrics", given.pop("metrics", None))
        metric = coerce("metric", given.pop("metric", None), str | None)
        resolver = TrainingResolver(sections, data_dir, Defaults(), [method], metrics, metric)
        settings = resolver.router.check("", given, rank=partial(resolver.rank, method=method.name))
        plan = TrialPlan(resolver.resolve(method.name, settings), seed, method.name)
        self._trial = build_trial(plan, data_dir, assigned_device())
        self._select_from = plan.config.select_from

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.setup(new_config)
        return True

    def step(self) -> dict[str, Any]:
        result: dict[str, Any] = {"/".join(key): value for key, value in self._trial.advance().items()}
        curves = Curves.from_history(self._trial.history)
        sign = sign_of(self._trial.objective.metric) if self._trial.objective else curves.sign
        for rule in ("worst_env", "train_domain", "last"):
            result[rule] = sign * RULES[rule].select(curves, self._select_from).objective_value
        return result | {"step": self._trial.steps_done, "done": self._trial.finished}

    def save_checkpoint(self, checkpoint_dir: str) -> None:
        (Path(checkpoint_dir) / _STATE_FILE).write_bytes(self._trial.save())

    def load_checkpoint(self, checkpoint: Any) -> None:
        self._trial.restore((Path(checkpoint) / _STATE_FILE).read_bytes())
